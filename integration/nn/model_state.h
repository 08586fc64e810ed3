#pragma once

#include <optional>
#include <set>
#include <span>

#include "integration/nn/tensor_role.h"
#include "tandem/layers.h"

namespace tandem {

// A model's own tensors, by what a run does with them.
struct ModelState {
  NamedTensors learned;
  NamedTensors statistics;
  NamedTensors fixed;
  // Tied tensors again, under their further names.
  NamedTensors tied;
  // The names of those statistics whose batch norm never trains.
  std::set<std::string> idle_statistics;
  // How often an imported model's dropout has drawn. Undefined if it has none.
  Tensor dropout_draws;
};

// With every parameter learned.
inline ModelState state_of(const Module& model) { return {model.parameters(), model.buffers()}; }

std::vector<std::string> names_of(const NamedTensors& tensors);

// Gives the tensors their roles for a run: those of its checkpoint, if it is resumed, and then the
// flags'. Throws InputError for a pattern that matches nothing, or that contradicts the checkpoint.
struct RoleRequest {
  void apply(std::span<const RoleOfName> tensors) const;

  std::vector<RolePattern> patterns;
  // For a resumed run: the tensors that its checkpoint holds and that it changes.
  std::optional<std::vector<std::string>> changed_in_checkpoint;
};

ModelState with_roles(const ModelState& state, const RoleRequest& request);

}  // namespace tandem
