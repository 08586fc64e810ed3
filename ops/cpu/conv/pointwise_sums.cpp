// Sums are [run][panel of the input's channels][filter][channel]. In bf16, neighbouring pixels make
// the pairs.
#include "ops/cpu/conv/pointwise_sums.h"

#include "ops/cpu/simd/blocks.h"
#include "ops/cpu/simd/halves.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

// The rows of both factors that stay in the first-level cache.
constexpr int64_t kRowsInSegment = 64;

}  // namespace

PointwiseSums::PointwiseSums(const Job& job, const TargetSplit& split, int64_t slots,
                             int64_t most_chunks, Space& scratch, Space& workspace)
    : filters_{job.geometry.weight.dim(0)},
      channels_(job.target.chunks),
      dtype_(job.geometry.weight.dtype()),
      is_paired_(job.pairs_channels),
      threads_(job.threads),
      runs_(split.runs),
      input_floats_((split.most_units() | 1) * channels_.width()),
      paired_chunk_floats_((ceil_div(split.most_units(), 2) | 1) * filters_.width()),
      inputs_(scratch.add<float>(slots * input_floats_)),
      paired_source_(scratch.add<float>(is_paired_ ? 2 * most_chunks * paired_chunk_floats_ : 0)),
      sums_(workspace.add<float>(runs_ * run_floats())),
      segments_(scratch.add<simd::Segment>(ceil_div(split.most_units(), kRowsInSegment))) {}

PixelLoop PointwiseSums::reader(const Job& job) const {
  return {*job.input_prologue,
          {.row_step = channels_.width(), .is_rounded_later = is_paired_},
          job.compile};
}

void PointwiseSums::read_input(const PixelLoop& reader, const KernelArgs& args, Range pixels,
                               int64_t panel, int64_t slot, std::byte* scratch) const {
  float* to = inputs_.in(scratch) + slot * input_floats_;
  const int64_t width = channels_.width();
  reader.run(args, pixels.begin, pixels.size(), channels_[panel], to);
  if (is_paired_) simd::pair_rows({to, width, to, width, pixels.size(), channels_[panel].size()});
}

Range PointwiseSums::filter_chunks(Range source_chunks) const {
  if (!is_paired_) return source_chunks;
  return Range{2 * source_chunks.begin, 2 * source_chunks.end}.within({0, filters_.count()});
}

PointwiseSums::Source PointwiseSums::prepared(const Source& source, std::byte* scratch) const {
  if (!is_paired_) return source;
  float* const to = paired_source_.in(scratch);
  const Source paired{to, filter_chunks(source.chunks), paired_chunk_floats_, filters_.width(),
                      ceil_div(source.pixels, 2)};
  for (int64_t i = 0; i < paired.chunks.size(); ++i) {
    const auto* chunk = reinterpret_cast<const BFloat16*>(source.data + i / 2 * source.chunk_step);
    simd::interleave(
        {chunk + i % 2 * Chunks::kSize, 4 * source.pixel_step, to + i * paired.chunk_step,
         paired.pixel_step, paired.pixels, filters_[paired.chunks.begin + i].size()},
        2 * source.pixel_step, source.pixels / 2);
  }
  return paired;
}

void PointwiseSums::add(const KernelArgs& args, const Source& source, const Place& place,
                        std::byte* scratch, Lookahead& lookahead) const {
  const int64_t width = channels_.width();
  const int64_t count = ceil_div(source.pixels, kRowsInSegment);
  simd::Segment* segments = segments_.in(scratch);
  for (int64_t i = 0; i < count; ++i) {
    const Range rows = Range{0, source.pixels}.share(i, count);
    segments[i] = {static_cast<int32_t>(rows.begin * source.pixel_step),
                   static_cast<int32_t>(rows.begin * width), static_cast<int32_t>(rows.size())};
  }
  float* sums = sums_.in(args.workspace) + place.run * run_floats() + place.panel * panel_floats();
  for (int64_t chunk = source.chunks.begin; chunk < source.chunks.end; ++chunk) {
    lookahead.multiply({.rows = filters_[chunk].size(),
                        .columns = channels_[place.panel].size(),
                        .segments = {segments, static_cast<size_t>(count)},
                        .a = source.data + (chunk - source.chunks.begin) * source.chunk_step,
                        .a_step = source.pixel_step,
                        .is_transposed = true,
                        .b = inputs_.in(scratch) + place.slot * input_floats_,
                        .b_step = width,
                        .c = sums + filters_[chunk].begin * width,
                        .c_step = width,
                        .accumulates = !place.is_first_block,
                        .is_paired = is_paired_});
  }
}

void PointwiseSums::finish(const KernelArgs& args, void* gradient) const {
  const int64_t width = channels_.width();
  parallel_for(threads_, channels_.count() * filters_.count(), [&](int64_t block, int) {
    const int64_t panel = block / filters_.count();
    const Range filters = filters_[block % filters_.count()];
    float* sums = sums_.in(args.workspace) + panel * panel_floats() + filters.begin * width;
    simd::add({sums + run_floats(), run_floats(), sums, 0, runs_ - 1, filters.size() * width});
    const int64_t first = filters.begin * channels_.channels + channels_[panel].begin;
    ConvertedCopy{{DType::kF32, width}, {dtype_, channels_.channels}}(
        sums, static_cast<std::byte*>(gradient) + first * size_of(dtype_), filters.size(),
        channels_[panel].size());
  });
}

}  // namespace tandem::conv
