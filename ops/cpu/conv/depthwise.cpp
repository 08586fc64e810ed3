// A depthwise convolution, forward and for the input's gradient.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/depthwise_sums.h"
#include "ops/cpu/conv/finisher.h"
#include "ops/cpu/conv/target_tasks.h"

namespace tandem::conv {
namespace {

// Scratch memory has room for one. Without it, longer runs of a pixel's channels are read faster.
constexpr int64_t kChunksInPlace = 2;

struct Plan {
  explicit Plan(Job given) : job(std::move(given)), bands(job), split(bands.split()) {
    source = scratch.add<float>(bands.source_floats());
    sums = scratch.add<float>(bands.step_floats());
    if (job.input_prologue) weight_sums.emplace(job, bands, scratch, workspace);
    tasks = {job, split.tasks(), packed_floats(), scratch, workspace};
  }

  int64_t packed_floats() const { return bands.filter_floats(split.panels); }
  void pack(const void* weight, float* to) const {
    std::fill_n(to, packed_floats(), 0.0F);
    if (job.given_weight() == DType::kF32) return pack_as(static_cast<const float*>(weight), to);
    pack_as(static_cast<const BFloat16*>(weight), to);
  }
  // For an input's gradient, it turns the filter round.
  void pack_as(const auto* weight, float* to) const {
    for (int64_t channel = 0; channel < job.target.chunks.channels; ++channel) {
      for (int64_t tap = 0; tap < bands.taps(); ++tap) {
        const auto value = static_cast<float>(*weight++);
        to[bands.filter_offset(channel, job.is_grad_input() ? bands.taps() - 1 - tap : tap)] =
            job.op.rounds_weight ? static_cast<float>(BFloat16(value)) : value;
      }
    }
  }

  Job job;
  Bands bands;
  TargetSplit split;

  Space scratch;
  Space::Piece<float> source, sums;

  Space workspace;
  std::optional<DepthwiseSums> weight_sums;
  TargetTasks tasks;
};

class Depthwise final : public Kernel, Plan {
 public:
  explicit Depthwise(const Plan& plan)
      : Plan(plan),
        reader_(bands.reader(job)),
        epilogue_(*job.op.epilogue, {.row_step = job.target.chunks.width(), .bias = job.bias()},
                  job.compile),
        finisher_(bands.slides() && !weight_sums ? Finisher::of(job) : std::nullopt) {
    if (weight_sums) {
      input_reader_.emplace(*job.input_prologue,
                            PixelLoop::Options{.row_step = job.target.chunks.width()}, job.compile);
    }
  }

  void run(const KernelArgs& args) override {
    const int64_t at_once = !finisher_ || !bands.reads_in_place() ? 1
                            : bands.reads_from_memory()           ? split.panels
                                                                  : kChunksInPlace;
    if (weight_sums) weight_sums->clear(args);
    tasks.run(
        static_cast<const Plan&>(*this), epilogue_, args, [&](const TargetTasks::Context& context) {
          const auto& [blocks, chunks] = context.task;
          for (int64_t block = blocks.begin; block < blocks.end; ++block) {
            for (int64_t chunk = chunks.begin; chunk < chunks.end; chunk += at_once)
              run_band(context, split.block(block), Range{chunk, chunk + at_once}.within(chunks));
          }
        });
    if (weight_sums) weight_sums->finish(bands, args, args.outputs.back());
  }

 private:
  void run_band(const TargetTasks::Context& context, Range band, Range chunks) const {
    const Range channels = job.target.chunks.of(chunks);
    const void* from =
        bands.read(reader_, context.args, band, channels, source.in(context.scratch));
    const float* filter = context.filter + bands.filter_floats(chunks.begin);
    if (finisher_) {
      const simd::Finish finish = finisher_->bound_to(context.args);
      bands.slide(band, band, channels.size(), from, filter,
                  {&finish, band.begin * job.target.width, channels.begin});
      return;
    }
    float* to = sums.in(context.scratch);
    const simd::Finish store{.target = to, .pixel_step = job.target.chunks.width()};
    if (weight_sums) weight_sums->start_band(context.scratch);
    bands.for_each_step(band, [&](Range lines, Range pixels) {
      if (weight_sums) {
        weight_sums->add_lines(bands, *input_reader_, context.args, band, lines, channels,
                               static_cast<const float*>(from), context.scratch);
      }
      if (bands.slides()) {
        bands.slide(band, lines, channels.size(), from, filter, {&store});
      } else {
        bands.for_each_line(
            band, lines, channels, [&](const simd::DepthwiseLine& line, int64_t at) {
              simd::filter_line(line, static_cast<const float*>(from), filter, to + at);
            });
      }
      epilogue_.run(context.args, pixels.begin, pixels.size(), channels, to, context.totals);
    });
    if (weight_sums)
      weight_sums->end_band(context.args, context.run, chunks.begin, context.scratch);
  }

  PixelLoop reader_;
  std::optional<PixelLoop> input_reader_;
  PixelLoop epilogue_;
  std::optional<Finisher> finisher_;
};

}  // namespace

Algorithm depthwise_to_target(const Job& job) { return algorithm_of<Depthwise>(Plan(job)); }

}  // namespace tandem::conv
