#pragma once

#include "ops/cpu/conv/bands.h"

namespace tandem::conv {

// The gradient of a depthwise convolution's weight, from the source of each band and an image of
// the target's size. Each run of bands has sums of its own, which are then added in order.
class DepthwiseSums {
 public:
  DepthwiseSums(const Job& job, const Bands& bands, Space& scratch, Space& workspace);

  void clear(const KernelArgs& args) const;
  void start_band(std::byte* scratch) const;
  // `reader` gives the other image. The lines are a step of the band.
  void add_lines(const Bands& bands, const PixelLoop& reader, const KernelArgs& args, Range band,
                 Range lines, Range channels, const float* source, std::byte* scratch) const;
  void end_band(const KernelArgs& args, int64_t run, int64_t chunk, std::byte* scratch) const;
  void finish(const Bands& bands, const KernelArgs& args, void* gradient) const;

 private:
  Image target_;
  DType dtype_;
  // As the filter of an input's gradient is.
  bool is_turned_;
  int64_t runs_;
  int64_t chunk_floats_;
  int64_t filter_floats_;
  Space::Piece<float> lines_, band_sums_, run_sums_;
};

}  // namespace tandem::conv
