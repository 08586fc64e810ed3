// What a program lends Tandem: threads, a folder for caches, a stream, and an ear. Tandem itself
// prints nothing, never exits, handles no signal, and leaves the floating-point modes alone.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "tandem/failure.h"
#include "tandem/types.h"

namespace tandem {

// Such as "0.1.0".
std::string_view version();

enum class MessageKind : uint8_t {
  // These two have no line end. A notice tells of a choice that was made for the user.
  kWarning,
  kNotice,
  // These are whole lines: what long work is doing, and the results of `run_command` as they come.
  kStatus,
  kText,
  kJson,
};

// Any of Tandem's threads may call it, but for `job_failed` only one at a time.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual void heard(MessageKind /*kind*/, std::string_view /*text*/) {}
  // `done` is in [0, 1], and reaches 1 when the activity, such as "tuning", ends.
  virtual void advanced(std::string_view /*activity*/, double /*done*/,
                        std::string_view /*detail*/) {}
  // One of several ranks has failed, is lost or stalls. Call `leave`, and the training then throws.
  // It may be stuck in another library though, so a process that is only a rank does best to end
  // here. If ranks share a terminal, the failure `is_news` for just one of them.
  virtual void job_failed(const Failure& /*failure*/, bool /*is_news*/,
                          const std::function<void()>& leave) {
    leave();
  }
};

struct SessionOptions {
  // For the CPU's kernels. By default OMP_NUM_THREADS, or else the process's CPU quota.
  std::optional<int> threads;
  // For fast-run's timings and generated code. By default the command's. With an empty path,
  // this process keeps them in memory.
  std::optional<std::filesystem::path> cache_dir;
  // Without one, warnings and progress are dropped.
  std::shared_ptr<Listener> listener;
  // The `tandem` program, for work that needs fresh processes. By default ../bin/tandem from the
  // library.
  std::filesystem::path command;
};

// The bytes of the tensors that a session has allocated on a device. Borrowed ones do not count.
struct MemoryUse {
  int64_t now = 0;
  int64_t peak = 0;
};

struct SessionState;

// Sessions share no threads, memory or budget, so each may work on a thread of its own. Copies of a
// handle are the same session. Its tensors and compiled functions may outlive it.
class Session {
 public:
  explicit Session(SessionOptions options = {});
  // The one that the calling thread is in, or else the process's default one.
  static Session current();

  // Long work, such as tuning or `run_command`, stops soon, and throws Interrupted until `resume`.
  // Any thread may call these, and so may a signal handler.
  void cancel() const noexcept;
  void resume() const noexcept;

  MemoryUse memory(Device device = {}) const;

  explicit Session(std::shared_ptr<SessionState> state) : state_(std::move(state)) {}
  const std::shared_ptr<SessionState>& state() const { return state_; }

 private:
  std::shared_ptr<SessionState> state_;
};

// The calling thread works in the session. A compiled function enters the one it was made in.
class InSession : Scope {
 public:
  explicit InSession(Session session);
  ~InSession();

 private:
  Session session_;
  SessionState* previous_;
};

class Stream;

// The calling thread's work for a GPU goes on the caller's stream, a cudaStream_t, and stays in
// order with Tandem's work before and after. No other thread may use the session's GPU meanwhile.
// For a CPU it does nothing.
class OnStream : Scope {
 public:
  OnStream(Device device, void* stream);
  ~OnStream();

 private:
  friend class Backend;

  Backend& backend_;
  Stream& before_;
  Stream& stream_;
  const OnStream* previous_;
};

// Under OMP_PROC_BIND, OpenMP binds the main thread to one core, and threads that it starts inherit
// that. This lets them use all the cores. It changes the whole process, so only `main` should call
// it.
void unbind_new_threads();

}  // namespace tandem
