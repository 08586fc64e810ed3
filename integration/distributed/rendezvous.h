#pragma once

#include <map>

#include "integration/distributed/link.h"
#include "integration/distributed/placement.h"

namespace tandem {

// Returns once every rank has come, in whatever order, with the links by the rank at their other
// end: rank 0 has one to each, and the others one to rank 0. No one listens any longer by then.
// Throws after the time-out, naming who is missing.
std::map<int, Link> meet_other_ranks(const Placement& placement);

}  // namespace tandem
