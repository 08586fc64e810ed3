// The gradient of a depthwise convolution's weight, by itself.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/depthwise_sums.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

struct Plan {
  explicit Plan(Job given)
      : job(std::move(given)),
        bands(job),
        split(bands.split()),
        source(scratch.add<float>(bands.source_floats())),
        sums(job, bands, scratch, workspace),
        scratches(workspace.add<std::byte>(job.threads * scratch.bytes())) {}

  Job job;
  Bands bands;
  TargetSplit split;

  Space scratch;
  Space workspace;
  Space::Piece<float> source;
  DepthwiseSums sums;
  Space::Piece<std::byte> scratches;
};

class DepthwiseGradWeight final : public Kernel, Plan {
 public:
  explicit DepthwiseGradWeight(const Plan& plan)
      : Plan(plan),
        source_reader_(bands.reader(job)),
        target_reader_(job.op.prologues[0], {.row_step = job.target.chunks.width()}, job.compile) {}

  void run(const KernelArgs& args) override {
    sums.clear(args);
    parallel_for(job.threads, split.tasks(), [&](int64_t task, int thread) {
      std::byte* memory = scratches.in(args.workspace) + thread * scratch.bytes();
      const auto [blocks, chunks] = split[task];
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
          sum_band(args, split.block(block), job.target.chunks[chunk], memory);
          sums.end_band(args, split.run_of(task), chunk, memory);
        }
      }
    });
    sums.finish(bands, args, args.outputs[0]);
  }

 private:
  void sum_band(const KernelArgs& args, Range band, Range channels, std::byte* memory) const {
    const auto* image = static_cast<const float*>(
        bands.read(source_reader_, args, band, channels, source.in(memory)));
    sums.start_band(memory);
    bands.for_each_step(band, [&](Range lines, Range) {
      sums.add_lines(bands, target_reader_, args, band, lines, channels, image, memory);
    });
  }

  PixelLoop source_reader_;
  PixelLoop target_reader_;
};

}  // namespace

Algorithm depthwise_to_weight(const Job& job) {
  return algorithm_of<DepthwiseGradWeight>(Plan(job));
}

}  // namespace tandem::conv
