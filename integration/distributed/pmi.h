#pragma once

#include <string>

namespace tandem {

// Gives every rank of the job rank 0's text, which is one word. All the ranks call it, and only
// once in a launch. It speaks version 1 of PMI, MPICH's protocol, to the launcher on the socket
// that PMI_FD names. Throws Error if the launcher refuses, or if a rank does not come in time.
std::string broadcast_through_pmi(int socket, int rank, const std::string& word,
                                  double timeout_seconds);

}  // namespace tandem
