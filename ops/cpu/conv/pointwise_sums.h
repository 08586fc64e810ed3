#pragma once

#include "ops/cpu/conv/pixel_loop.h"
#include "ops/cpu/conv/split.h"

namespace tandem::conv {

// The gradient of a 1x1 filter, which the kernel for the input's gradient sums from the blocks that
// it has in cache. Each run of blocks has sums of its own, which are then added in order.
class PointwiseSums {
 public:
  // Some chunks of the output's gradient, for one block of pixels, as `Job::source` counts them.
  struct Source {
    const float* data;
    Range chunks;
    int64_t chunk_step;
    int64_t pixel_step;
    int64_t pixels;
  };

  // A task holds the convolution's input for `slots` panels, and a `Source` has at most
  // `most_chunks`.
  PointwiseSums(const Job& job, const TargetSplit& split, int64_t slots, int64_t most_chunks,
                Space& scratch, Space& workspace);

  PixelLoop reader(const Job& job) const;
  void read_input(const PixelLoop& reader, const KernelArgs& args, Range pixels, int64_t panel,
                  int64_t slot, std::byte* scratch) const;
  // In the form that `add` takes.
  Source prepared(const Source& source, std::byte* scratch) const;

  // Each `add` runs this many of the lookahead's products.
  int64_t products(Range chunks) const { return filter_chunks(chunks).size(); }
  struct Place {
    int64_t run;
    int64_t panel;
    int64_t slot;
    bool is_first_block;
  };
  void add(const KernelArgs& args, const Source& source, const Place& place, std::byte* scratch,
           Lookahead& lookahead) const;
  void finish(const KernelArgs& args, void* gradient) const;

 private:
  Range filter_chunks(Range source_chunks) const;
  int64_t panel_floats() const { return filters_.channels * channels_.width(); }
  int64_t run_floats() const { return channels_.count() * panel_floats(); }

  Chunks filters_;
  Chunks channels_;
  DType dtype_;
  bool is_paired_;
  int threads_;
  int64_t runs_;
  int64_t input_floats_;
  int64_t paired_chunk_floats_;
  Space::Piece<float> inputs_, paired_source_, sums_;
  Space::Piece<simd::Segment> segments_;
};

}  // namespace tandem::conv
