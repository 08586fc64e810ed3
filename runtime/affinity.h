// Under OMP_PROC_BIND, OMP_PLACES or GOMP_CPU_AFFINITY, OpenMP binds the main thread to its first
// place as it loads. That thread's mask then says nothing about the process, and whatever it starts
// would inherit the one place.
#pragma once

#include <sched.h>

namespace tandem {

// All of OpenMP's places if it binds threads, and otherwise the calling thread's mask.
cpu_set_t process_cpus();
// How many of them a team of OpenMP's can reach.
int cpus_for_kernels();

// Processes with the same places would all bind their threads to the first ones. This leaves the
// process the part with this index. It does nothing unless OpenMP binds threads.
void take_share_of_places(int index, int processes);
bool has_share_of_places();
// Each thread of a team calls it, since OpenMP starts them on places of its own choice.
void move_to_share_of_places();

}  // namespace tandem
