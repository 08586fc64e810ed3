// Which of a model's tensors are learned: what the file states, else what their readers show. A
// tensor's values never decide its role.
#pragma once

#include "integration/importers/network.h"

namespace tandem::imported {

// Gives a role to each weight that has none, and makes weights of the Constant nodes that layers
// take. The nodes must be sorted.
void assign_roles(Network& network);

}  // namespace tandem::imported
