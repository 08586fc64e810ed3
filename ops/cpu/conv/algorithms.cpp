// Which of our algorithms suit a job.
#include "ops/cpu/conv/algorithms.h"

#include "ops/cpu/conv/tiles.h"

namespace tandem::conv {
namespace {

// These keep a block's offsets within 32 bits, and its scratch memory small.
constexpr int64_t kMostChannels = 16 << 10;
constexpr int64_t kMostSpan = 32;

bool suits(const Job& job) {
  const auto& [stride, padding, dilation, groups] = job.geometry.options;
  const TensorType& weight = job.geometry.weight;
  const auto suits_side = [&](int side) {
    return stride[side] <= kMostStride && (weight.dim(2 + side) - 1) * dilation[side] < kMostSpan;
  };
  return simd::vector_lanes() >= 8 && groups == 1 && weight.dtype() != DType::kF16 &&
         std::max(weight.dim(0), weight.dim(1)) <= kMostChannels && suits_side(0) && suits_side(1);
}

Algorithm named(std::string name, Algorithm algorithm) {
  algorithm.name = std::move(name);
  return algorithm;
}

}  // namespace

std::vector<Algorithm> algorithms_for(const Job& job) {
  if (!suits(job)) return {};
  std::vector all{
      named("direct", job.is_grad_weight() ? direct_to_weight(job) : direct_to_target(job))};
  const simd::Scheme* scheme = TileGrid::scheme_for(job);
  if (scheme == nullptr) return all;
  const TileGrid grid(job, *scheme);
  const int64_t channels = std::max(job.source.chunks.channels, job.target.chunks.channels);
  const int64_t tiles = knob("T", scheme == &simd::kUnitStride || channels >= 256 ? 66 : 24);
  all.push_back(
      named("winograd",
            job.is_grad_weight()
                ? winograd_to_weight(job, grid, knob("GT", scheme == &simd::kUnitStride ? 64 : 32),
                                     knob("GB", 16))
                : winograd_to_target(job, grid, tiles)));
  return all;
}

}  // namespace tandem::conv
