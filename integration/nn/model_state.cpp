#include "integration/nn/model_state.h"

#include <set>

#include "ops/core/tensor_impl.h"
#include "runtime/error.h"

namespace tandem {

std::vector<std::string> names_of(const NamedTensors& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const NamedTensor& entry : tensors) names.push_back(entry.name);
  return names;
}

void RoleRequest::apply(std::span<const RoleOfName> tensors) const {
  if (!changed_in_checkpoint) return apply_patterns(patterns, tensors);
  const std::set<std::string_view> learned(changed_in_checkpoint->begin(),
                                           changed_in_checkpoint->end());
  for (const auto& [name, role] : tensors) {
    if (role == TensorRole::kLearned || role == TensorRole::kUnstated) role = TensorRole::kFrozen;
    if (learned.contains(name) && role != TensorRole::kStatistic) role = TensorRole::kLearned;
  }
  apply_patterns(patterns, tensors);
  for (const auto& [name, role] : tensors) {
    if (role == TensorRole::kStatistic || (role == TensorRole::kLearned) == learned.contains(name))
      continue;
    fail(
        "cannot resume: the checkpoint's run {} {:?}, and --learn and --freeze now say otherwise. "
        "Leave "
        "them out, or give the file to --weights to start a new run",
        learned.contains(name) ? "learns" : "does not learn", name);
  }
}

ModelState with_roles(const ModelState& state, const RoleRequest& request) {
  std::vector<TensorRole> roles(state.learned.size(), TensorRole::kLearned);
  roles.resize(roles.size() + state.statistics.size(), TensorRole::kStatistic);
  std::vector<RoleOfName> tensors;
  for (const NamedTensors* group : {&state.learned, &state.statistics}) {
    for (const NamedTensor& entry : *group) tensors.push_back({entry.name, roles[tensors.size()]});
  }
  request.apply(tensors);
  ModelState result{.statistics = state.statistics};
  for (size_t i = 0; i < state.learned.size(); ++i)
    (roles[i] == TensorRole::kLearned ? result.learned : result.fixed).push_back(state.learned[i]);
  // With no tape, what lies before the first learned tensor saves nothing.
  for (const NamedTensor& entry : result.fixed) entry.tensor.impl()->tape = {};
  return result;
}

}  // namespace tandem
