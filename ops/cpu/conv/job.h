// Tandem's own convolutions. Each reads its images through prologues into a thread's scratch
// memory, multiplies there, and hands the result to an epilogue, a block of pixels at a time.
#pragma once

#include <algorithm>
#include <utility>

#include "ops/cpu/simd/pairs.h"
#include "ops/cpu/simd/product.h"
#include "ops/cpu/tiled_loop.h"
#include "ops/defs/contraction.h"

namespace tandem::conv {

using Direction = ConvGeometry::Direction;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range within(Range other) const {
    return {std::clamp(begin, other.begin, other.end), std::clamp(end, other.begin, other.end)};
  }
  // One of `parts` shares, which differ in size by at most one.
  Range share(int64_t part, int64_t parts) const {
    return {begin + part * size() / parts, begin + (part + 1) * size() / parts};
  }
};

// Scratch memory holds the channels in chunks, each as a matrix with a row for each pixel.
struct Chunks {
  static constexpr int64_t kSize = 64;
  int64_t channels;

  int64_t count() const { return ceil_div(channels, kSize); }
  Range operator[](int64_t chunk) const { return of({chunk, chunk + 1}); }
  Range of(Range chunks) const {
    return {chunks.begin * kSize, std::min(chunks.end * kSize, channels)};
  }
  // The floats in a row, padded to whole vectors.
  int64_t width() const { return std::min(kSize, round_up(channels, simd::kLanes)); }
};

struct Image {
  explicit Image(const TensorType& type)
      : count(type.dim(0)), height(type.dim(2)), width(type.dim(3)), chunks{type.dim(1)} {}
  int64_t pixels() const { return count * height * width; }

  int64_t count;
  int64_t height;
  int64_t width;
  Chunks chunks;
};

struct Bias {
  int input;
  DType dtype;
};

struct Job {
  Job(Contraction fused, int thread_count, TileCompiler compiler = {})
      : op(std::move(fused)),
        geometry(op.conv, op.conv_inputs),
        source(is_grad_input() ? geometry.output : geometry.input),
        target(is_grad_input() ? geometry.input : geometry.output),
        threads(thread_count),
        compile(std::move(compiler)) {}

  bool is_grad_input() const { return geometry.direction == Direction::kGradInput; }
  bool is_grad_weight() const { return geometry.direction == Direction::kGradWeight; }
  bool can_pair() const {
    return geometry.weight.dtype() == DType::kBF16 && simd::multiplies_pairs();
  }
  DType given_weight() const { return op.rounds_weight ? DType::kF32 : geometry.weight.dtype(); }
  std::optional<Bias> bias() const {
    return geometry.bias ? std::optional(Bias{op.bias, *geometry.bias}) : std::nullopt;
  }
  const LoopProgram& source_prologue() const { return op.prologues.back(); }

  Contraction op;
  ConvGeometry geometry;
  // The image that the filter slides over, and the one with a pixel for each of its positions. A
  // weight's gradient reads both.
  Image source;
  Image target;
  int threads;
  // Needed only for programs that are more than copies.
  TileCompiler compile;
  // Scratch memory holds the source as pairs of channels, and `source` counts those.
  bool pairs_channels = false;
  // If set, the kernel of an input's gradient sums the weight's too, into its last output. This
  // gives the convolution's input.
  std::optional<LoopProgram> input_prologue;
};

// CPUs with AVX-512 have a second-level cache of 1 MiB or more, and many others half of that.
inline int64_t cache_factor() { return simd::vector_lanes() == simd::kLanes ? 2 : 1; }

// Lays out pieces of memory one after another.
class Space {
 public:
  template <class T>
  struct Piece {
    int64_t offset = 0;
    T* in(std::byte* base) const { return reinterpret_cast<T*>(base + offset); }
  };

  template <class T>
  Piece<T> add(int64_t count) {
    return {std::exchange(bytes_, bytes_ + round_up(count * int64_t{sizeof(T)}, kAlignment))};
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

inline constexpr int64_t kMostStride = 4;
// The pixels that a filter spans along one side.
inline constexpr int64_t kMostSpan = 32;

// Lists a product's segments, and joins those that follow one another in both factors.
class SegmentList {
 public:
  SegmentList(simd::Segment* room, int64_t a_step, int64_t b_step)
      : room_(room), a_step_(a_step), b_step_(b_step) {}

  void add(int64_t a, int64_t b, int64_t depth) {
    simd::Segment* last = count_ > 0 ? &room_[count_ - 1] : nullptr;
    if (last == nullptr || a != last->a + last->depth * a_step_ ||
        b != last->b + last->depth * b_step_) {
      last = &(room_[count_++] = {static_cast<int32_t>(a), static_cast<int32_t>(b), 0});
    }
    last->depth += static_cast<int32_t>(depth);
  }
  std::span<const simd::Segment> all() const { return {room_, count_}; }

 private:
  simd::Segment* room_;
  int64_t a_step_;
  int64_t b_step_;
  size_t count_ = 0;
};

// One way to run a job.
struct Algorithm {
  std::string name;
  int64_t workspace_bytes = 0;
  // The work of each task, in the order that threads take them, and in any unit.
  std::function<std::vector<int64_t>()> task_sizes;
  std::function<std::unique_ptr<Kernel>()> make;
  // But for a weight's gradient: the size of the packed weight, and what fills it.
  int64_t packed_floats = 0;
  std::function<void(const void* weight, float* packed)> pack;
  // It rounds more than a gradient should.
  bool is_for_inference = false;
};

}  // namespace tandem::conv
