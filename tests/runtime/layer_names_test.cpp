#include "runtime/layer_names.h"

#include <gtest/gtest.h>

namespace tandem {
namespace {

TEST(ModulePath, GivesPyTorchsNameForAnExportedNode) {
  EXPECT_EQ(module_path("/layer1/layer1.0/conv1/Conv"), "layer1.0.conv1");
  EXPECT_EQ(module_path("/layer2/layer2.0/downsample/downsample.1/BatchNormalization"),
            "layer2.0.downsample.1");
  EXPECT_EQ(module_path("/features/features.1/features.1.0/Conv"), "features.1.0");
  EXPECT_EQ(module_path("/encoder/layers.3/Add_1"), "encoder.layers.3");
  EXPECT_EQ(module_path("/Flatten"), "Flatten");
  EXPECT_EQ(module_path("layer1.0.conv1"), "layer1.0.conv1");
  EXPECT_EQ(module_path("block1/conv/Conv2D"), "block1.conv.Conv2D");
  EXPECT_EQ(module_path("query / key"), "query / key");
  EXPECT_EQ(module_path(""), "");
}

}  // namespace
}  // namespace tandem
