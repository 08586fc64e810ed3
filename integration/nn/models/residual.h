// What the two families of residual networks share.
#pragma once

#include <string>
#include <vector>

#include "integration/nn/models/models.h"

namespace tandem {

// It keeps the size at stride 1. A batch norm follows sooner or later, so a bias would do nothing.
inline Conv2dOptions same_conv(int64_t kernel, int64_t stride = 1) {
  return {.kernel = kernel, .stride = stride, .padding = kernel / 2, .bias = false};
}

inline BatchNormOptions norm_options(const ModelOptions& options, bool is_last_in_branch = false) {
  return {.update_statistics = options.update_statistics,
          .initial_weight = is_last_in_branch ? options.branch_weight : 1};
}

struct BlockShape {
  struct Conv {
    int64_t in;
    int64_t out;
    Conv2dOptions options;
  };

  int64_t in;
  int64_t width;
  int64_t stride;
  bool bottleneck;

  int64_t out() const { return bottleneck ? 4 * width : width; }
  bool needs_projection() const { return stride != 1 || in != out(); }

  std::vector<Conv> branch() const {
    if (!bottleneck) return {{in, width, same_conv(3, stride)}, {width, width, same_conv(3)}};
    return {{in, width, same_conv(1)},
            {width, width, same_conv(3, stride)},
            {width, out(), same_conv(1)}};
  }
};

// The blocks of each stage. The first stage is as wide as the stem; each later one doubles the
// width and halves the image.
inline std::vector<std::vector<BlockShape>> plan_stages(const Architecture& architecture,
                                                        int64_t stem_channels) {
  std::vector<std::vector<BlockShape>> stages;
  int64_t channels = stem_channels;
  for (int stage = 0; stage < architecture.blocks.size() && architecture.blocks[stage] > 0;
       ++stage) {
    std::vector<BlockShape>& blocks = stages.emplace_back();
    for (int block = 0; block < architecture.blocks[stage]; ++block) {
      const int64_t stride = stage > 0 && block == 0 ? 2 : 1;
      blocks.push_back({channels, stem_channels << stage, stride, architecture.bottleneck});
      channels = blocks.back().out();
    }
  }
  return stages;
}

// Such as "conv1" for index 0.
inline std::string numbered(const std::string& name, size_t index) {
  return name + std::to_string(index + 1);
}

inline Tensor named_relu(const Tensor& x) {
  const LayerName scope("relu");
  return relu(x);
}

inline Tensor global_average_pool(const Tensor& x) { return mean(x, {2, 3}); }

}  // namespace tandem
