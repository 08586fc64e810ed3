// UCC moves data only while it is polled. A thread of its own polls it while the kernels run, and
// the caller does while it waits.

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/collectives/ucc_team.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

constexpr int kBlockingSlot = -1;

// Ranks may share cores, so polling must not take the time of the rank that is waited for.
class Backoff {
 public:
  explicit Backoff(double spin_seconds) : spin_seconds_(spin_seconds) {}

  // UCC does not say whether a poll did any work, but only one that did takes long.
  void after_poll(double seconds) {
    if (seconds > 20e-6) idle_ = {};
    if (idle_.seconds() < spin_seconds_) return std::this_thread::yield();
    std::this_thread::sleep_for(idle_.seconds() < 0.02 ? 100us : 1000us);
  }

 private:
  double spin_seconds_;
  Stopwatch idle_;
};

ucc_coll_args_t all_reduce(void* data, size_t count, ucc_datatype_t type, ucc_reduction_op_t op) {
  ucc_coll_args_t arguments{.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .op = op,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE};
  arguments.src.info = arguments.dst.info = {data, count, type, UCC_MEMORY_TYPE_HOST};
  return arguments;
}

class UccCommunicator final : public Communicator {
 public:
  UccCommunicator(Peers& peers, bool are_local)
      : peers_(peers),
        team_(peers, are_local),
        poller_([this](const std::stop_token& stop) { poll_beside(stop); }) {}

  ~UccCommunicator() override {
    poller_.request_stop();
    poller_.join();
    if (!is_aborted_) team_.destroy();
  }

  std::string_view library() const override { return "UCC"; }

  void start_average(Stream&, int slot, float* data, int64_t count) override {
    // Posting does whatever work it can at once.
    const Stopwatch clock;
    post(slot, all_reduce(data, count, UCC_DT_FLOAT32, UCC_OP_AVG));
    held_seconds_ += clock.seconds();
    has_work_.notify_one();
  }

  void finish_average(Stream&, int slot) override {
    const Stopwatch clock;
    wait(slot);
    held_seconds_ += clock.seconds();
  }

  double finish_step() override { return std::exchange(held_seconds_, 0); }

  void sum(std::span<double> values) override {
    post(kBlockingSlot, all_reduce(values.data(), values.size(), UCC_DT_FLOAT64, UCC_OP_SUM));
    wait(kBlockingSlot);
  }

  void broadcast_from_rank_0(std::span<std::byte> bytes) override {
    ucc_coll_args_t arguments{.coll_type = UCC_COLL_TYPE_BCAST, .root = 0};
    arguments.src.info = {bytes.data(), bytes.size(), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
    post(kBlockingSlot, arguments);
    wait(kBlockingSlot);
  }

  void abort() override { is_aborted_ = true; }

 private:
  void post(int slot, const ucc_coll_args_t& arguments) {
    const std::lock_guard lock(mutex_);
    pending_[slot] = team_.post(arguments);
  }

  // The lock is held. Returns the seconds that it took.
  double poll() {
    const Stopwatch clock;
    team_.progress();
    std::erase_if(pending_, [&](const auto& entry) { return team_.is_done(entry.second); });
    return clock.seconds();
  }

  void wait(int slot) {
    const WaitingForPeers waiting(peers_);
    const std::lock_guard lock(mutex_);
    for (Backoff backoff(1e-3); pending_.contains(slot);) {
      if (is_aborted_) throw Error("the other ranks have been given up");
      const double seconds = poll();
      if (pending_.contains(slot)) backoff.after_poll(seconds);
    }
  }

  void poll_beside(const std::stop_token& stop) try {
    Backoff backoff(100e-6);
    while (true) {
      std::unique_lock lock(mutex_);
      if (pending_.empty()) {
        has_work_.wait(lock, stop, [&] { return !pending_.empty(); });
        backoff = Backoff(100e-6);
      }
      if (stop.stop_requested() || is_aborted_) return;
      const double seconds = poll();
      lock.unlock();
      backoff.after_poll(seconds);
    }
  } catch (const Error&) {
    // The request is still pending, so the caller meets its error when it waits.
    return;
  }

  Peers& peers_;
  UccTeam team_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::map<int, ucc_coll_req_h> pending_;
  double held_seconds_ = 0;
  std::atomic<bool> is_aborted_ = false;
  std::jthread poller_;
};

}  // namespace

std::shared_ptr<Communicator> connect_with_ucc(Peers& peers, bool are_local) {
  return std::make_shared<UccCommunicator>(peers, are_local);
}

}  // namespace tandem
