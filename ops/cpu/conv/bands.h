// For depthwise convolutions: a block is a band of whole target lines, taken a chunk of channels at
// a time. Taps that fall outside the source are left out, so it needs no padding, and a plain
// source is read where it lies.
#pragma once

#include "ops/cpu/conv/split.h"
#include "ops/cpu/conv/windows.h"
#include "ops/cpu/simd/depthwise.h"

namespace tandem::conv {

// Lines are numbered through the whole batch. A filter is [chunk][tap][channel].
class Bands {
 public:
  explicit Bands(const Job& job);

  // Its units are the target's lines.
  const TargetSplit& split() const { return split_; }
  int64_t step_floats() const { return lines_in_step_ * line_floats(); }
  int64_t source_floats() const;
  int64_t taps() const { return taps_; }
  int64_t filter_floats(int64_t chunks) const { return chunks * taps_ * target_.chunks.width(); }
  int64_t filter_offset(int64_t channel, int64_t tap) const {
    return filter_floats(channel / Chunks::kSize) + tap * target_.chunks.width() +
           channel % Chunks::kSize;
  }

  // A step is the lines of the target that are in scratch memory at once. Calls
  // `visit(lines, pixels)` for each step of the band.
  void for_each_step(Range band, auto&& visit) const {
    for (int64_t first = band.begin; first < band.end; first += lines_in_step_) {
      const int64_t end = std::min(first + lines_in_step_, band.end);
      visit(Range{first, end}, Range{first * target_.width, end * target_.width});
    }
  }
  // Calls `visit(line, offset)` for each of the lines, which are within the band. `offset`
  // counts the floats of the lines before it.
  void for_each_line(Range band, Range lines, Range channels, auto&& visit) const {
    std::array<simd::TapOffset, kMostSpan> taps;
    const int64_t first_source_line = source_lines(band).begin;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      visit(simd::DepthwiseLine{channels.size(), line_taps(line, first_source_line, taps), runs_,
                                width_.stride * pixel_floats_,
                                width_.phase_count() * target_.chunks.width()},
            (line - lines.begin) * line_floats());
    }
  }

  // Whether the filter suits `slide`, which is faster than taking the lines one by one.
  bool slides() const { return slide_.has_value(); }
  // `source` is what `read` gave for the band.
  void slide(Range band, Range lines, int64_t channels, const void* source, const float* filter,
             simd::Destination destination) const;
  bool reads_in_place() const { return plain_source_.has_value(); }
  bool reads_from_memory() const { return slide_ && slide_->fetches_ahead; }

  PixelLoop reader(const Job& job) const;
  // Gives the source of a band, which it puts in `scratch` only if it has to.
  // Only that of a slide may be bf16.
  const void* read(const PixelLoop& reader, const KernelArgs& args, Range band, Range channels,
                   float* scratch) const;

 private:
  int64_t line_floats() const { return target_.width * target_.chunks.width(); }
  Range source_lines(Range band) const;
  std::span<const simd::TapOffset> line_taps(int64_t line, int64_t first_source_line,
                                             std::span<simd::TapOffset> room) const;
  void list_runs();

  Image source_;
  Image target_;
  WindowAxis height_;
  WindowAxis width_;
  int64_t taps_;
  int64_t taps_across_;
  std::optional<simd::Slide> slide_;
  // The input that is the source as it lies, if any.
  std::optional<int> plain_source_;
  // From one source pixel to the next.
  int64_t pixel_floats_;
  int64_t lines_in_step_;
  TargetSplit split_;
  std::vector<simd::PixelRun> runs_;
};

}  // namespace tandem::conv
