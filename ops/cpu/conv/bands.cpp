#include "ops/cpu/conv/bands.h"

namespace tandem::conv {
namespace {

// One chunk of a band's source stays in the second-level cache, and a step's target in the first.
constexpr int64_t kBandFloats = 64 << 10;
constexpr int64_t kStepFloats = 4 << 10;
// Neighbouring bands both read the lines between them.
constexpr int64_t kLeastLines = 7;
constexpr int64_t kLinesInSlide = 32;
// A larger source is taken to come from memory, where whole lines are read fastest.
constexpr int64_t kCachedBytes = 16 << 20;

// It lacks only what says how the source lies.
std::optional<simd::Slide> slide_of(const Job& job, const WindowAxis& height,
                                    const WindowAxis& width) {
  static_assert(Chunks::kSize == simd::Slide::kChannelsInChunk);
  const int64_t taps = job.geometry.weight.dim(3);
  const int64_t last_start = (job.target.width - 1) * width.stride + width.reach.begin;
  if (job.is_grad_weight() || height.phase_count() * width.phase_count() > 1 ||
      height.reach.size() != height.most_taps || width.reach.size() != taps ||
      !simd::Slide::has(taps, width.stride) || width.reach.end <= 0 ||
      last_start >= job.source.width) {
    return std::nullopt;
  }
  return simd::Slide{.taps = taps,
                     .stride = width.stride,
                     .first_column = width.reach.begin,
                     .source_width = job.source.width,
                     .target_width = job.target.width,
                     .tap_step = job.target.chunks.width()};
}

std::optional<int> plain_source(const Job& job, bool slides) {
  // Only a slide reads bf16, or a part of a vector.
  const bool only_slides = slides && !job.input_prologue;
  if (job.source.chunks.channels % (only_slides ? simd::Finish::kMultiple : simd::kLanes) != 0)
    return std::nullopt;
  return plain_input(job.source_prologue(),
                     only_slides ? job.geometry.weight.dtype() : DType::kF32);
}

TargetSplit::Limits limits_for(const Job& job, const WindowAxis& height) {
  const int64_t line_floats = height.stride * job.source.width * job.source.chunks.width();
  const int64_t lines = std::max<int64_t>(kBandFloats / line_floats, 1);
  // No two panels read the same source, so a task may have just one.
  return {job.target.count * job.target.height, lines, std::min(lines, kLeastLines),
          job.target.chunks.count(), 1};
}

// Where the window of a target position starts.
int64_t origin(const WindowAxis& axis, int64_t position) {
  return position / axis.phase_count() * axis.stride;
}

void for_each_tap_inside(const WindowAxis& axis, int64_t position, int64_t size, auto&& visit) {
  for (const WindowAxis::Tap& tap : axis.phases[position % axis.phase_count()]) {
    const int64_t at = origin(axis, position) + tap.offset;
    if (at >= 0 && at < size) visit(at, tap.number);
  }
}

}  // namespace

Bands::Bands(const Job& job)
    : source_(job.source),
      target_(job.target),
      height_(job, 0),
      width_(job, 1),
      taps_(job.geometry.weight.dim(2) * job.geometry.weight.dim(3)),
      taps_across_(job.geometry.weight.dim(3)),
      slide_(slide_of(job, height_, width_)),
      plain_source_(plain_source(job, slide_.has_value())),
      pixel_floats_(plain_source_ ? source_.chunks.channels : source_.chunks.width()),
      lines_in_step_(std::max<int64_t>(kStepFloats / line_floats(), 1)),
      split_(job, limits_for(job, height_)) {
  list_runs();
  if (!slide_) return;
  slide_->source_step = pixel_floats_;
  slide_->fetches_ahead = plain_source_ && job.op.conv_inputs[0].bytes() > kCachedBytes;
  slide_->chunk_step = filter_floats(1);
  slide_->is_source_bf16 = plain_source_ && job.geometry.weight.dtype() == DType::kBF16;
}

void Bands::list_runs() {
  const int64_t row = target_.chunks.width();
  for (int64_t phase = 0; phase < width_.phase_count(); ++phase) {
    for (int64_t column = phase; column < target_.width; column += width_.phase_count()) {
      std::vector<simd::TapOffset> taps;
      for_each_tap_inside(width_, column, source_.width, [&](int64_t at, int64_t number) {
        taps.push_back({at * pixel_floats_, number * row});
      });
      const auto tap = &simd::TapOffset::filter;
      if (column == phase || !std::ranges::equal(taps, runs_.back().taps, {}, tap, tap)) {
        runs_.push_back({column * row, 0, std::move(taps)});
      }
      ++runs_.back().pixels;
    }
  }
}

Range Bands::source_lines(Range band) const {
  const auto reached = [&](int64_t line, int64_t offset) {
    return line / target_.height * source_.height +
           std::clamp<int64_t>(origin(height_, line % target_.height) + offset, 0, source_.height);
  };
  return {reached(band.begin, height_.reach.begin), reached(band.end - 1, height_.reach.end)};
}

int64_t Bands::source_floats() const {
  if (plain_source_) return 0;
  int64_t lines = 0;
  for (int64_t band = 0; band < split_.blocks; ++band) {
    lines = std::max(lines, source_lines(split_.block(band)).size());
  }
  return lines * source_.width * pixel_floats_;
}

std::span<const simd::TapOffset> Bands::line_taps(int64_t line, int64_t first_source_line,
                                                  std::span<simd::TapOffset> room) const {
  const int64_t top = line / target_.height * source_.height - first_source_line;
  size_t count = 0;
  for_each_tap_inside(height_, line % target_.height, source_.height,
                      [&](int64_t at, int64_t number) {
                        room[count++] = {(top + at) * source_.width * pixel_floats_,
                                         number * taps_across_ * target_.chunks.width()};
                      });
  return room.first(count);
}

void Bands::slide(Range band, Range lines, int64_t channels, const void* source,
                  const float* filter, simd::Destination destination) const {
  std::array<simd::SourceLines, kLinesInSlide> needed;
  int64_t top = lines.begin / target_.height * source_.height - source_lines(band).begin;
  int64_t line = lines.begin % target_.height;
  const int64_t at_once = reads_from_memory() ? 1 : kLinesInSlide;
  for (int64_t left = lines.size(); left > 0; left -= at_once) {
    const std::span some = std::span(needed).first(std::min(left, at_once));
    for (simd::SourceLines& each : some) {
      const int64_t start = line * height_.stride + height_.reach.begin;
      const Range inside = Range{start, start + height_.most_taps}.within({0, source_.height});
      each = {{(top + inside.begin) * source_.width * pixel_floats_,
               (inside.begin - start) * taps_across_ * target_.chunks.width()},
              inside.size()};
      if (++line == target_.height) {
        line = 0;
        top += source_.height;
      }
    }
    simd::slide_filter(*slide_, some, channels, source, filter, destination);
    destination.pixel += at_once * target_.width;
  }
}

PixelLoop Bands::reader(const Job& job) const {
  return {job.source_prologue(), {.row_step = pixel_floats_}, job.compile};
}

const void* Bands::read(const PixelLoop& reader, const KernelArgs& args, Range band, Range channels,
                        float* scratch) const {
  const Range lines = source_lines(band);
  const int64_t first_pixel = lines.begin * source_.width;
  if (plain_source_) {
    const DType dtype = slide_ && slide_->is_source_bf16 ? DType::kBF16 : DType::kF32;
    return static_cast<const std::byte*>(args.inputs[*plain_source_]) +
           (first_pixel * pixel_floats_ + channels.begin) * size_of(dtype);
  }
  if (lines.size() > 0)
    reader.run(args, first_pixel, lines.size() * source_.width, channels, scratch);
  return scratch;
}

}  // namespace tandem::conv
