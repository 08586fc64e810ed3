#include "runtime/observer.h"

#include <fmt/format.h>

#include <array>

#include "runtime/cuda/ranges.h"

namespace tandem {

std::string_view format_as(Phase phase) {
  return std::array{"forward", "backward", "update", "recompute"}.at(static_cast<size_t>(phase));
}

TensorLabel result_label(const Origin& origin, std::string_view op, int output) {
  constexpr std::array kRoles{Role::kActivations, Role::kGradients, Role::kOther,
                              Role::kActivations};
  std::string name =
      origin.layer.empty() ? std::string(op) : fmt::format("{}:{}", origin.layer, op);
  if (output > 0) name += fmt::format("#{}", output);
  return {std::move(name), kRoles.at(static_cast<size_t>(origin.phase))};
}

TensorLabel workspace_label(const Origin& origin, std::string_view op) {
  return {result_label(origin, op, 0).name, Role::kWorkspace};
}

Observer*& current_observer() {
  thread_local Observer* observer = nullptr;
  return observer;
}

LaunchScope::LaunchScope(const Origin& origin) {
  if (cuda::wants_ranges()) cuda::push_range(fmt::format("{} {}", origin.layer, origin.phase));
  if (observer_ != nullptr) observer_->launching();
}

LaunchScope::~LaunchScope() {
  if (observer_ != nullptr) observer_->launch_returned();
  if (cuda::wants_ranges()) cuda::pop_range();
}

}  // namespace tandem
