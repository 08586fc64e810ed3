#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "integration/distributed/rendezvous.h"
#include "integration/distributed/stall_watch.h"
#include "runtime/collectives/communicator.h"

namespace tandem {

// This rank's ties to the others: the exchange of addresses, and a heartbeat on a thread of its
// own. When a rank fails, is lost or stalls, that thread names it and ends the process, since the
// main thread may be anywhere, such as in a library that waits for ever.
class Job final : public Peers {
 public:
  explicit Job(const Placement& placement);

  int rank() const override { return placement_.rank; }
  int size() const override { return placement_.ranks; }
  std::vector<std::string> exchange(const std::string& own) override;
  void set_waiting(bool is_waiting) override;

  // Long work calls it, so that it does not pass for a stall.
  void note_progress() { ++progress_; }
  // It is aborted before the process is ended.
  void guard(const std::shared_ptr<Communicator>& communicator);

  // Waits for all the ranks. From then on, none minds another's end.
  void leave();
  // Ends every rank with this exit code, and this one too.
  [[noreturn]] void fail(int exit_code, const std::string& message);

 private:
  // These hold the lock.
  void tell_all(Message::Kind kind, std::string_view body);
  void hear(int rank, Link& link);
  [[noreturn]] void end_job(int exit_code, const std::string& message);

  void watch(const std::stop_token& stop);

  Placement placement_;
  bool speaks_ = placement_.rank == 0 || !placement_.is_own_launch;
  std::mutex mutex_;
  std::condition_variable has_share_;
  std::map<int, Link> links_;
  std::map<int, std::deque<std::string>> shares_;
  std::set<int> departed_;
  StallWatch stalls_;
  std::weak_ptr<Communicator> guarded_;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<int> waits_ = 0;
  std::jthread watcher_;
};

}  // namespace tandem
