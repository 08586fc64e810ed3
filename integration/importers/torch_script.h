// What the files of PyTorch's older exporter show of their tensors, which is only in their names.
#pragma once

#include <functional>

#include "integration/importers/network.h"

namespace tandem::imported {

// Whether a PyTorch exporter made the name up, so that it is no key of a `state_dict`.
bool is_made_up_name(std::string_view name);

// False if the nodes' names show that they come from different modules, or from separate calls.
bool may_be_one_linear_layer(const Node& product, const Node& add, size_t bias_input);

// The exporter stores equal tensors once, and keeps the other names on Identity nodes. This makes
// each name, or each that `picks` does, a tensor again. It comes before `complete`.
void part_named_copies(Network& network,
                       const std::function<bool(const std::string&, const Array&)>& picks = {});

// Constant folding gives a weight that is read transposed a copy under a made-up name. Where that
// may have cut a tie, both are left unstated. It comes before `complete`.
void doubt_folded_copies(Network& network);

}  // namespace tandem::imported
