// Which of our algorithms suit a job.
#include "ops/cpu/conv/algorithms.h"

#include "ops/cpu/conv/tiles.h"

namespace tandem::conv {
namespace {

// With the span, these keep a block's offsets within 32 bits, and its scratch memory small.
constexpr int64_t kMostChannels = 16 << 10;
// A linear layer has no window to hold, and may be as wide as a vocabulary.
constexpr int64_t kMostFeatures = 512 << 10;
constexpr int64_t kMostDepthwiseWidth = 1024;
// With fewer large tiles than this, moving the transformed filter takes as long as using it.
constexpr int64_t kFewTiles = 128;

bool suits(const Job& job) {
  const ConvOptions& options = job.geometry.options;
  const TensorType& weight = job.geometry.weight;
  const auto suits_side = [&](int side) {
    return options.stride[side] <= kMostStride &&
           (weight.dim(2 + side) - 1) * options.dilation[side] < kMostSpan;
  };
  const bool is_linear = options.groups == 1 && reads_pixels_once(job.geometry);
  return simd::vector_lanes() >= 8 && weight.dtype() != DType::kF16 &&
         std::max(weight.dim(0), weight.dim(1)) <= (is_linear ? kMostFeatures : kMostChannels) &&
         suits_side(0) && suits_side(1);
}

Algorithm direct_named(const Job& job, std::string name) {
  Algorithm algorithm = job.is_grad_weight() ? direct_to_weight(job) : direct_to_target(job);
  algorithm.name = std::move(name);
  return algorithm;
}

std::vector<Algorithm> grouped_algorithms(const Job& job) {
  const TensorType& weight = job.geometry.weight;
  if (weight.dim(0) != job.geometry.options.groups || weight.dim(1) != 1) {
    if (job.geometry.input.dim(1) > kMostChannels) return {};
    return {direct_named(job, "grouped")};
  }
  if (std::max(job.source.width, job.target.width) > kMostDepthwiseWidth) return {};
  std::vector all{job.is_grad_weight() ? depthwise_to_weight(job) : depthwise_to_target(job)};
  all.back().name = "depthwise";
  return all;
}

std::vector<const simd::Scheme*> schemes_for(const Job& job) {
  const ConvOptions& options = job.geometry.options;
  const TensorType& weight = job.geometry.weight;
  if (weight.dim(2) != 3 || weight.dim(3) != 3 || options.dilation != Size2d{1, 1}) return {};
  if (options.stride == Size2d{2, 2}) {
    return {job.is_grad_input() ? &simd::kStrideTwoTransposed : &simd::kStrideTwo};
  }
  if (options.stride != Size2d{1, 1}) return {};
  if (TileGrid(job, simd::kLargeTiles).tiles() >= kFewTiles) return {&simd::kLargeTiles};
  return {&simd::kLargeTiles, &simd::kSmallTiles};
}

}  // namespace

std::vector<Algorithm> algorithms_for(const Job& job) {
  if (!suits(job)) return {};
  if (job.geometry.options.groups > 1) return grouped_algorithms(job);
  std::vector all{direct_named(job, "direct")};
  for (const simd::Scheme* scheme : schemes_for(job)) {
    const TileGrid grid(job, *scheme);
    all.push_back(job.is_grad_weight() ? winograd_to_weight(job, grid)
                                       : winograd_to_target(job, grid));
    all.back().name = fmt::format("winograd:{0}x{0}", scheme->outputs);
    // Larger tiles would magnify that rounding too much.
    if (scheme != &simd::kSmallTiles || job.geometry.direction != Direction::kForward ||
        !job.can_pair() || job.source.chunks.channels % Chunks::kSize != 0) {
      continue;
    }
    Algorithm& paired = all.emplace_back(winograd_to_target(job, grid, /*pairs=*/true));
    paired.name = "winograd:2x2:bf16";
    paired.is_for_inference = true;
  }
  return all;
}

Algorithm named_algorithm(const Job& job, std::string_view name) {
  std::vector<Algorithm> all = algorithms_for(job);
  const auto found = std::ranges::find(all, name, &Algorithm::name);
  TANDEM_CHECK(found != all.end());
  return std::move(*found);
}

}  // namespace tandem::conv
