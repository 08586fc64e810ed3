// Every CPU kernel, oneDNN's and the generated ones alike, runs on the one OpenMP pool.
#pragma once

#include <cstdint>
#include <functional>

namespace tandem {

// Calls `body(task, thread)` for each task in [0, tasks), on at most `threads` threads. Threads
// take tasks as they become free, so results must not depend on which thread ran a task. The first
// exception is rethrown.
void parallel_for(int threads, int64_t tasks, const std::function<void(int64_t, int)>& body);

// Passes the body by reference, which std::function holds without allocating.
template <class Body>
void parallel_for(int threads, int64_t tasks, const Body& body) {
  const std::function<void(int64_t, int)> reference = std::cref(body);
  parallel_for(threads, tasks, reference);
}

// Splits the thread count among this many processes. OMP_NUM_THREADS is for each of them, as far as
// the cores go: threads that wait for each other are many times slower on a shared one.
void share_threads(int processes);

// oneDNN sizes its work for the calling thread's OpenMP count, and hangs or skips a part if a team
// then has fewer. Until the end of the scope, this sets that count, and keeps OpenMP from lowering
// it.
class FixedTeamSize {
 public:
  explicit FixedTeamSize(int threads);
  ~FixedTeamSize();
  FixedTeamSize(const FixedTeamSize&) = delete;
  FixedTeamSize& operator=(const FixedTeamSize&) = delete;

 private:
  int threads_before_;
  int dynamic_before_;
};

// Calls `work` where its teams get exactly this many threads. If the calling thread cannot have
// them, as inside a parallel region of the user's, that is on a new thread.
void run_with_team_size(int threads, const std::function<void()>& work);

}  // namespace tandem
