// The built-in image classifiers. Each maps images [N, 3, H, W] to logits [N, classes].
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>

#include "tandem/layers.h"

namespace tandem {

// The last layer of every model: a Linear with one row for each class.
inline constexpr std::string_view kHeadName = "fc";

struct ModelOptions {
  int64_t classes = 1000;
  uint64_t seed = 0;
  Device device;
  // False leaves zeros in all but the head, for weights that are about to be loaded.
  bool random_body = true;
  bool update_statistics = true;
  // The first weight of the last batch norm in each residual branch. At 1, a deep network amplifies
  // rounding errors.
  float branch_weight = 1;
  // For dropout. Unlike `seed`, it differs between ranks.
  uint64_t noise_seed = 0;
  // A split over compute units needs its products as ops of their own.
  bool fuses_attention = true;
};

struct Architecture {
  std::string_view name;
  std::unique_ptr<Module> (*builder)(const Architecture&, const ModelOptions&);
  bool bottleneck;
  // In each stage. Pre-activation models have three stages.
  std::array<int, 4> blocks;
  int64_t default_image_size;
  int64_t default_classes;

  std::unique_ptr<Module> build(const ModelOptions& options) const {
    return builder(*this, options);
  }
};

std::span<const Architecture> architectures();
// Throws InputError, with the names that exist.
const Architecture& find_architecture(std::string_view name);

// He et al. 2015, as in torchvision ("v1.5"): a bottleneck strides in its 3x3 convolution.
std::unique_ptr<Module> build_resnet(const Architecture& architecture, const ModelOptions& options);
// He et al. 2016, "Identity Mappings in Deep Residual Networks", in its CIFAR form.
std::unique_ptr<Module> build_preact_resnet(const Architecture& architecture,
                                            const ModelOptions& options);

}  // namespace tandem
