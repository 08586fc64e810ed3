#include "integration/nn/models/models.h"

#include <map>

#include "tests/support/errors.h"

namespace tandem {
namespace {

// The counts of the same networks in PyTorch.
TEST(Models, HaveTheRightNumberOfWeights) {
  const std::map<std::string_view, int64_t> expected{
      {"resnet18", 11'689'512},        {"resnet34", 21'797'672},
      {"resnet50", 25'557'032},        {"resnet101", 44'549'160},
      {"resnet152", 60'192'808},       {"preact_resnet20", 272'282},
      {"preact_resnet56", 855'578},    {"preact_resnet110", 1'730'522},
      {"preact_resnet164", 1'703'258}, {"preact_resnet1001", 10'327'706}};
  for (const Architecture& architecture : architectures()) {
    const auto model =
        architecture.build({.classes = architecture.default_classes, .random_body = false});
    int64_t count = 0;
    for (const auto& [name, tensor] : model->parameters()) count += tensor.type().elements();
    EXPECT_EQ(count, expected.at(architecture.name)) << architecture.name;
  }
}

TEST(Models, DrawTheSameHeadWhetherOrNotTheBodyIsDrawn) {
  const Architecture& architecture = find_architecture("preact_resnet20");
  const NamedTensors whole = architecture.build({.seed = 3})->parameters();
  const NamedTensors head_only =
      architecture.build({.seed = 3, .random_body = false})->parameters();
  EXPECT_THAT(head_only.front().tensor.values(), testing::Each(0));
  EXPECT_EQ(head_only.back().name, "fc.bias");
  EXPECT_EQ(head_only.back().tensor.values(), whole.back().tensor.values());
}

}  // namespace
}  // namespace tandem
