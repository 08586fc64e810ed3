#include "runtime/affinity.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "tandem/session.h"

namespace tandem {
namespace {

std::atomic<int> first_shared_place = 0;
std::atomic<int> shared_places = 0;

bool binds_threads() { return omp_get_num_places() > 0; }

cpu_set_t cpus_of_places(int first, int count) {
  cpu_set_t cpus{};
  for (int place = first; place < first + count; ++place) {
    std::vector<int> numbers(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, numbers.data());
    for (const int number : numbers) CPU_SET(number, &cpus);
  }
  return cpus;
}

}  // namespace

cpu_set_t process_cpus() {
  if (binds_threads()) return cpus_of_places(0, omp_get_num_places());
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

int cpus_for_kernels() {
  const bool stays_in_one_place = binds_threads() && omp_get_proc_bind() == omp_proc_bind_primary;
  const cpu_set_t cpus = stays_in_one_place ? cpus_of_places(0, 1) : process_cpus();
  return std::max(CPU_COUNT(&cpus), 1);
}

void unbind_new_threads() {
  pthread_attr_t attributes;
  if (!binds_threads() || pthread_getattr_default_np(&attributes) != 0) return;
  const cpu_set_t cpus = process_cpus();
  pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

void take_share_of_places(int index, int processes) {
  if (!binds_threads() || processes == 1) return;
  const int places = omp_get_num_places();
  first_shared_place = index * places / processes;
  shared_places = std::max(places / processes, 1);
  move_to_share_of_places();
}

bool has_share_of_places() { return shared_places > 0; }

void move_to_share_of_places() {
  if (!has_share_of_places()) return;
  thread_local int current = -1;
  const int place =
      first_shared_place + omp_get_thread_num() * shared_places / omp_get_num_threads();
  if (std::exchange(current, place) == place) return;
  const cpu_set_t cpus = cpus_of_places(place, 1);
  sched_setaffinity(0, sizeof cpus, &cpus);
}

}  // namespace tandem
