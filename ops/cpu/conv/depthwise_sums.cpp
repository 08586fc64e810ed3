#include "ops/cpu/conv/depthwise_sums.h"

#include "ops/cpu/simd/blocks.h"

namespace tandem::conv {

DepthwiseSums::DepthwiseSums(const Job& job, const Bands& bands, Space& scratch, Space& workspace)
    : target_(job.target),
      dtype_(job.geometry.weight.dtype()),
      is_turned_(job.is_grad_input()),
      runs_(bands.split().runs),
      chunk_floats_(bands.filter_floats(1)),
      filter_floats_(bands.filter_floats(bands.split().panels)),
      lines_(scratch.add<float>(bands.step_floats())),
      band_sums_(scratch.add<float>(chunk_floats_)),
      run_sums_(workspace.add<float>(runs_ * filter_floats_)) {}

void DepthwiseSums::clear(const KernelArgs& args) const {
  std::fill_n(run_sums_.in(args.workspace), runs_ * filter_floats_, 0.0F);
}

void DepthwiseSums::start_band(std::byte* scratch) const {
  std::fill_n(band_sums_.in(scratch), chunk_floats_, 0.0F);
}

void DepthwiseSums::add_lines(const Bands& bands, const PixelLoop& reader, const KernelArgs& args,
                              Range band, Range lines, Range channels, const float* source,
                              std::byte* scratch) const {
  float* image = lines_.in(scratch);
  reader.run(args, lines.begin * target_.width, lines.size() * target_.width, channels, image);
  bands.for_each_line(band, lines, channels, [&](const simd::DepthwiseLine& line, int64_t at) {
    simd::correlate_line(line, source, image + at, band_sums_.in(scratch));
  });
}

void DepthwiseSums::end_band(const KernelArgs& args, int64_t run, int64_t chunk,
                             std::byte* scratch) const {
  float* sums = run_sums_.in(args.workspace) + run * filter_floats_ + chunk * chunk_floats_;
  simd::add({band_sums_.in(scratch), 0, sums, 0, 1, chunk_floats_});
}

void DepthwiseSums::finish(const Bands& bands, const KernelArgs& args, void* gradient) const {
  float* sums = run_sums_.in(args.workspace);
  simd::add({sums + filter_floats_, filter_floats_, sums, 0, runs_ - 1, filter_floats_});
  const auto unpack = [&]<class Element>(Element* to) {
    for (int64_t channel = 0; channel < target_.chunks.channels; ++channel) {
      for (int64_t tap = 0; tap < bands.taps(); ++tap) {
        const int64_t place = is_turned_ ? bands.taps() - 1 - tap : tap;
        *to++ = static_cast<Element>(sums[bands.filter_offset(channel, place)]);
      }
    }
  };
  if (dtype_ == DType::kF32) return unpack(static_cast<float*>(gradient));
  unpack(static_cast<BFloat16*>(gradient));
}

}  // namespace tandem::conv
