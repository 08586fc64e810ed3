// The gradient of a depthwise convolution's weight. Each run of bands has sums of its own, which
// are then added in order.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/bands.h"
#include "ops/cpu/simd/blocks.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

struct Plan {
  explicit Plan(Job given)
      : job(std::move(given)),
        bands(job),
        split(bands.split()),
        filter_floats(bands.filter_floats(split.panels)) {
    source = scratch.add<float>(bands.source_floats());
    target = scratch.add<float>(bands.step_floats());
    band_sums = scratch.add<float>(bands.filter_floats(1));
    run_sums = workspace.add<float>(split.runs * filter_floats);
    scratches = workspace.add<std::byte>(job.threads * scratch.bytes());
  }

  Job job;
  Bands bands;
  TargetSplit split;
  int64_t filter_floats;

  Space scratch;
  Space::Piece<float> source, target, band_sums;

  Space workspace;
  Space::Piece<float> run_sums;
  Space::Piece<std::byte> scratches;
};

class DepthwiseGradWeight final : public Kernel, Plan {
 public:
  explicit DepthwiseGradWeight(const Plan& plan)
      : Plan(plan),
        source_reader_(bands.reader(job)),
        target_reader_(job.op.prologues[0], {.row_step = job.target.chunks.width()}, job.compile) {}

  void run(const KernelArgs& args) override {
    float* sums = run_sums.in(args.workspace);
    std::fill_n(sums, split.runs * filter_floats, 0.0F);
    parallel_for(job.threads, split.tasks(), [&](int64_t task, int thread) {
      std::byte* memory = scratches.in(args.workspace) + thread * scratch.bytes();
      const auto [blocks, chunks] = split[task];
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
          sum_band(args, split.block(block), job.target.chunks[chunk], memory);
          simd::add({band_sums.in(memory), 0,
                     sums + split.run_of(task) * filter_floats + bands.filter_floats(chunk), 0, 1,
                     bands.filter_floats(1)});
        }
      }
    });
    simd::add({sums + filter_floats, filter_floats, sums, 0, split.runs - 1, filter_floats});
    if (job.geometry.weight.dtype() == DType::kF32) return unpack<float>(sums, args.outputs[0]);
    unpack<BFloat16>(sums, args.outputs[0]);
  }

 private:
  void sum_band(const KernelArgs& args, Range band, Range channels, std::byte* memory) const {
    const float* image = bands.read(source_reader_, args, band, channels, source.in(memory));
    std::fill_n(band_sums.in(memory), bands.filter_floats(1), 0.0F);
    bands.for_each_step(band, [&](Range lines, Range pixels) {
      target_reader_.run(args, pixels.begin, pixels.size(), channels, target.in(memory));
      bands.for_each_line(band, lines, channels, [&](const simd::DepthwiseLine& line, int64_t at) {
        simd::correlate_line(line, image, target.in(memory) + at, band_sums.in(memory));
      });
    });
  }

  template <class Element>
  void unpack(const float* sums, void* weight) const {
    auto* to = static_cast<Element*>(weight);
    for (int64_t channel = 0; channel < job.target.chunks.channels; ++channel) {
      for (int64_t tap = 0; tap < bands.taps(); ++tap)
        *to++ = static_cast<Element>(sums[bands.filter_offset(channel, tap)]);
    }
  }

  PixelLoop source_reader_;
  PixelLoop target_reader_;
};

}  // namespace

Algorithm depthwise_to_weight(const Job& job) {
  return algorithm_of<DepthwiseGradWeight>(Plan(job));
}

}  // namespace tandem::conv
