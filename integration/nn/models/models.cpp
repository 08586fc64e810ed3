#include "integration/nn/models/models.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "runtime/error.h"

namespace tandem {
namespace {

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"resnet18", build_resnet, false, {2, 2, 2, 2}, 224, 1000},
    {"resnet34", build_resnet, false, {3, 4, 6, 3}, 224, 1000},
    {"resnet50", build_resnet, true, {3, 4, 6, 3}, 224, 1000},
    {"resnet101", build_resnet, true, {3, 4, 23, 3}, 224, 1000},
    {"resnet152", build_resnet, true, {3, 8, 36, 3}, 224, 1000},
    {"preact_resnet20", build_preact_resnet, false, {3, 3, 3}, 32, 10},
    {"preact_resnet56", build_preact_resnet, false, {9, 9, 9}, 32, 10},
    {"preact_resnet110", build_preact_resnet, false, {18, 18, 18}, 32, 10},
    {"preact_resnet164", build_preact_resnet, true, {18, 18, 18}, 32, 10},
    {"preact_resnet1001", build_preact_resnet, true, {111, 111, 111}, 32, 10},
});

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& find_architecture(std::string_view name) {
  const auto* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found == kArchitectures.end()) {
    fail("unknown model {:?}: the models are {}, and .onnx and .tdm files", name,
         fmt::join(kArchitectures | std::views::transform(&Architecture::name), ", "));
  }
  return *found;
}

}  // namespace tandem
