// Settles what a run of training learns of a network.
#pragma once

#include "integration/importers/network.h"
#include "integration/nn/model_state.h"

namespace tandem::imported {

void apply_roles(Network& network, const RoleRequest& request);

// For a run whose results count. Throws InputError, with the flags that would settle it, unless the
// role of every tensor is known and can be kept to.
void require_settled_roles(const Network& network, std::string_view model);

// For a run that only times its step: learns what is unstated, with a notice.
void learn_unstated(Network& network, std::string_view model);

}  // namespace tandem::imported
