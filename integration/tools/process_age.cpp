#include "integration/tools/process_age.h"

#include <ctime>

#include "runtime/stopwatch.h"

namespace tandem {
namespace {

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Loading the libraries comes before any code of ours, and is all CPU time. The kernel's start time
// will not do: it outlives `exec`, so it would count all that a wrapper script had waited for.
const double kLoadingSeconds = thread_cpu_seconds();
const Stopwatch kSinceLoading;

}  // namespace

double process_age() { return kLoadingSeconds + kSinceLoading.seconds(); }

}  // namespace tandem
