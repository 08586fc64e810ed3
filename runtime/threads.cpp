#include "runtime/threads.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <future>
#include <optional>
#include <sstream>

#include "runtime/affinity.h"
#include "runtime/error.h"
#include "runtime/host.h"
#include "runtime/session.h"
#include "runtime/types.h"
#include "runtime/valgrind.h"

namespace tandem {
namespace {

constexpr int kMaxThreads = 1024;

// A thread starts on its own share of the tasks, so from kernel to kernel it meets the same part of
// an image, which is still in its caches. It then helps with the others.
class TaskShares {
 public:
  TaskShares(int64_t tasks, int threads)
      : tasks_(tasks), threads_(threads), count_(std::min(threads, kMostShares)) {}

  void work(const std::function<void(int64_t, int)>& body, int thread) {
    for (int turn = 0; turn < count_; ++turn) {
      const int share = (thread * count_ / threads_ + turn) % count_;
      const int64_t first = ceil_div(share * tasks_, count_);
      const int64_t size = ceil_div((share + 1) * tasks_, count_) - first;
      std::atomic<int64_t>& taken = shares_[share].taken;
      // Looking first leaves a finished share's line in every cache.
      while (taken < size) {
        if (const int64_t task = taken++; task < size) body(first + task, thread);
      }
    }
  }
  void cancel() {
    for (Share& share : shares_) share.taken = tasks_;
  }

 private:
  static constexpr int kMostShares = 16;
  struct alignas(64) Share {
    std::atomic<int64_t> taken;
  };

  int64_t tasks_;
  int threads_;
  int count_;
  std::array<Share, kMostShares> shares_;
};

// The rest of a list is for nested regions. OpenMP itself complains of a value that is no number.
std::optional<int> omp_num_threads() {
  const char* list = std::getenv("OMP_NUM_THREADS");
  int first = 0;
  if (list != nullptr) std::istringstream(list) >> first;
  return first > 0 ? std::optional(std::min(first, kMaxThreads)) : std::nullopt;
}

int default_threads() {
  // Valgrind runs one thread at a time, and the others would spend their turns spinning.
  static const int count = valgrind::is_running() ? 1 : omp_num_threads().value_or(cpu_quota());
  return count;
}

int wanted_threads() {
  const int chosen = current_session().threads;
  return chosen > 0 ? chosen : default_threads();
}

// For a team that the calling thread starts. oneDNN nests no regions, even where OpenMP would.
int largest_team() {
  return omp_in_parallel() != 0 || omp_get_max_active_levels() == 0 ? 1 : omp_get_thread_limit();
}

}  // namespace

int cpu_threads() { return std::min(wanted_threads(), largest_team()); }

void set_cpu_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail("the thread count must be between 1 and {}, not {}", kMaxThreads, count);
  }
  current_session().threads = count;
}

void share_threads(int processes) {
  if (processes == 1) return;
  std::atomic<int>& chosen = current_session().threads;
  const int in_all = chosen > 0 ? chosen.load() : cpu_quota();
  chosen = std::clamp(in_all / processes, 1, wanted_threads());
}

FixedTeamSize::FixedTeamSize(int threads)
    : threads_before_(omp_get_max_threads()), dynamic_before_(omp_get_dynamic()) {
  omp_set_num_threads(threads);
  omp_set_dynamic(0);
}

FixedTeamSize::~FixedTeamSize() {
  omp_set_num_threads(threads_before_);
  omp_set_dynamic(dynamic_before_);
}

void run_with_team_size(int threads, const std::function<void()>& work) {
  const auto run_here = [&] {
    if (threads > largest_team()) {
      fail<Error>("a kernel was made for {} threads, and OpenMP now gives {}: compile it again",
                  threads, largest_team());
    }
    const FixedTeamSize size(threads);
    if (threads > 1 && has_share_of_places()) {
#pragma omp parallel
      move_to_share_of_places();
    }
    work();
  };
  threads <= largest_team() ? run_here()
                            : std::async(std::launch::async, in_this_session(run_here)).get();
}

void parallel_for(int threads, int64_t tasks, const std::function<void(int64_t, int)>& body) {
  if (threads == 1 || tasks == 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  std::exception_ptr failure;
  TaskShares shares(tasks, threads);
  const FixedTeamSize size(threads);
#pragma omp parallel
  try {
    move_to_share_of_places();
    shares.work(body, omp_get_thread_num());
  } catch (...) {
    shares.cancel();
#pragma omp critical
    if (!failure) failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tandem
