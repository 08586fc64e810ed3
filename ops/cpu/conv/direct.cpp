// The direct algorithm, forward and for the input's gradient: a matrix product with a row for each
// target pixel.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/finisher.h"
#include "ops/cpu/conv/pointwise_sums.h"
#include "ops/cpu/conv/target_tasks.h"
#include "ops/cpu/conv/weights.h"
#include "ops/cpu/conv/windows.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

// A block's source, its sums and what is fetched for the next block share the second-level cache.
constexpr int64_t kPixelsInBlock = 96;
constexpr int64_t kChunksInPass = 4;
constexpr int64_t kMostPanels = 16;
constexpr int64_t kLeastPanels = 2;
constexpr int64_t kPixelsForWeights = 4;
// These share little of their source.
constexpr int64_t kMostGroupedPanels = 2;
constexpr int64_t kResidentFilterFloats = 32 << 10;

TargetSplit::Limits limits_for(const Job& job) {
  const int64_t pixels =
      kPixelsInBlock * WindowAxis(job, 0).phase_count() * WindowAxis(job, 1).phase_count();
  const int64_t width = std::max(job.source.chunks.width(), job.target.chunks.width());
  const bool is_grouped = Groups(job).are_several();
  const bool is_thin = job.source.chunks.count() + job.target.chunks.count() <= kChunksInPass;
  return {job.target.pixels(),
          pixels * cache_factor() * std::max<int64_t>(Chunks::kSize / width, is_thin ? 2 : 1),
          pixels,
          is_grouped ? kMostGroupedPanels : kMostPanels,
          is_grouped ? 1 : kLeastPanels,
          kPixelsForWeights};
}

// A 1x1 filter reads a source that needs no prologue where it lies.
std::optional<int> source_in_place(const Job& job) {
  return reads_pixels_once(job.geometry)
             ? plain_input(job.source_prologue(), job.pairs_channels ? DType::kBF16 : DType::kF32)
             : std::nullopt;
}

Job with_pairs(Job job) {
  job.pairs_channels = job.can_pair() && job.source.chunks.channels % 2 == 0;
  if (job.pairs_channels) job.source.chunks.channels /= 2;
  return job;
}

struct Plan {
  explicit Plan(Job given)
      : job(with_pairs(std::move(given))),
        weights(job),
        in_place(source_in_place(job)),
        split(job, limits_for(job)),
        windows(job, split.most_units()) {
    for (int64_t group = 0; group < split.panel_groups; ++group)
      task_chunks = std::max(task_chunks, weights.chunks_of(split[group].panels).size());
    passes = ceil_div(task_chunks, kChunksInPass);
    const int64_t pixels = split.most_units();
    sum_floats = (pixels | 1) * job.target.chunks.width();
    source = scratch.add<float>(in_place ? 0 : most_chunks() * windows.chunk_floats());
    sums = scratch.add<float>(slots() * sum_floats);
    strips = scratch.add<Windows::Strip>(2 * windows.most_strips());
    rows = scratch.add<int32_t>(2 * pixels);
    segments = scratch.add<simd::Segment>(most_chunks() * weights.taps());
    if (job.input_prologue)
      weight_sums.emplace(job, split, slots(), most_chunks(), scratch, workspace);

    tasks = {job, split.tasks(), packed_floats(), scratch, workspace};
  }

  // The panels whose sums a task holds at once.
  int64_t slots() const { return passes > 1 ? split.most_panels() : 1; }
  int64_t most_chunks() const { return ceil_div(task_chunks, passes); }
  int64_t chunk_step() const { return in_place ? Chunks::kSize : windows.chunk_floats(); }
  int64_t pixel_step() const {
    return in_place ? job.source.chunks.channels : windows.pixel_step();
  }
  int64_t packed_floats() const { return weights.floats(); }
  void pack(const void* weight, float* to) const {
    const int64_t tasks = std::min<int64_t>(weights.count(), 4 * job.threads);
    parallel_for(job.threads, tasks, [&](int64_t task, int) {
      weights.for_each(Range{0, weights.count()}.share(task, tasks),
                       [&](int64_t panel, int64_t chunk) {
                         weights.pack(weight, panel, chunk, to + weights.offset(panel, chunk));
                       });
    });
  }

  Job job;
  WeightBlocks weights;
  std::optional<int> in_place;
  // A deep source is taken in several passes, each with a share of a task's chunks.
  int64_t task_chunks = 0;
  int64_t passes = 1;
  TargetSplit split;
  Windows windows;

  Space scratch;
  int64_t sum_floats;
  Space::Piece<float> source, sums;
  Space::Piece<Windows::Strip> strips;
  Space::Piece<int32_t> rows;
  Space::Piece<simd::Segment> segments;

  Space workspace;
  std::optional<PointwiseSums> weight_sums;
  TargetTasks tasks;
};

class Direct final : public Kernel, Plan {
 public:
  explicit Direct(const Plan& plan)
      : Plan(plan),
        first_reader_(windows.reader(job, {})),
        other_reader_(windows.reader(job, {.is_private = true})),
        epilogue_(*job.op.epilogue, {.row_step = job.target.chunks.width(), .bias = job.bias()},
                  job.compile) {
    if (windows.height().phase_count() * windows.width().phase_count() == 1)
      finisher_ = Finisher::of(job);
    if (weight_sums) input_reader_ = weight_sums->reader(job);
  }

  void run(const KernelArgs& args) override {
    tasks.run(static_cast<const Plan&>(*this), epilogue_, args,
              [&](const TargetTasks::Context& context) { Worker(*this, context).run(); });
    if (weight_sums) weight_sums->finish(args, args.outputs.back());
  }

 private:
  class Worker {
   public:
    Worker(const Direct& kernel, const TargetTasks::Context& context)
        : k_(kernel),
          args_(context.args),
          filter_(context.filter),
          task_(context.task),
          run_(context.run),
          reader_(task_.panels.begin == 0 ? k_.first_reader_ : k_.other_reader_),
          scratch_(context.scratch),
          totals_(context.totals) {
      if (k_.finisher_) finish_ = k_.finisher_->bound_to(args_);
    }

    void run() {
      for (int64_t block = task_.blocks.begin; block < task_.blocks.end; ++block) {
        strips_ = k_.windows.cut(k_.split.block(block), k_.strips.in(scratch_));
        sort_pixels();
        for (int64_t pass = 0; pass < k_.passes; ++pass) run_pass(block, pass);
      }
    }

   private:
    Range chunks_of(int64_t pass) const {
      return k_.weights.chunks_of(task_.panels).share(pass, k_.passes);
    }
    int64_t phase_count() const {
      return k_.windows.height().phase_count() * k_.windows.width().phase_count();
    }
    int64_t products_in_panel() const {
      return phase_count() * k_.weights.groups().bands_in_panel();
    }
    // Whether the block's windows are evenly spaced, so that a product needs no table of them.
    bool is_in_order() const {
      return phase_count() == 1 && (strips_.size() == 1 || k_.windows.width().reach.size() == 1);
    }
    int32_t* source_rows() const { return k_.rows.in(scratch_); }
    int32_t* sum_rows() const { return source_rows() + k_.split.most_units(); }

    // The pixels of one phase have the same taps, so they make one product.
    void sort_pixels() {
      const Windows& windows = k_.windows;
      const int64_t across = windows.width().phase_count();
      const int64_t width = k_.job.target.chunks.width();
      const int64_t step = windows.pixel_step();
      if (is_in_order()) {
        phase_rows_[0] = {0, strips_.back().pixel + strips_.back().columns.size()};
        return;
      }
      int64_t count = 0;
      for (int64_t phase = 0; phase < phase_count(); ++phase) {
        phase_rows_.at(phase).begin = count;
        for (const Windows::Strip& strip : strips_) {
          if (strip.line % windows.height().phase_count() != phase / across) continue;
          int64_t i = (phase % across + across - strip.columns.begin % across) % across;
          int64_t offset = windows.window_offset(strip, strip.columns.begin + i);
          for (; i < strip.columns.size(); i += across, offset += step, ++count) {
            source_rows()[count] = static_cast<int32_t>(offset);
            sum_rows()[count] = static_cast<int32_t>((strip.pixel + i) * width);
          }
        }
        phase_rows_.at(phase).end = count;
      }
    }

    // Offsets count from the first of the chunks in the source, and from the panel in the filter.
    std::span<const simd::Segment> segments_of(int64_t phase, Range chunks, int64_t panel,
                                               Range band) const {
      const Range reached = k_.weights.groups().sources_of(band);
      const Windows& windows = k_.windows;
      const int64_t across = windows.width().phase_count();
      const int64_t width = k_.job.target.chunks.width();
      const auto& line_taps = windows.height().phases[phase / across];
      SegmentList list(k_.segments.in(scratch_), 1, width);
      for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        const Range channels = reached.within(k_.job.source.chunks[chunk]);
        if (channels.size() == 0) continue;
        const int64_t skipped = channels.begin - k_.job.source.chunks[chunk].begin;
        const int64_t source = (chunk - chunks.begin) * k_.chunk_step() + skipped;
        const int64_t filter =
            k_.weights.offset(panel, chunk) - k_.weights.offset(panel, 0) + skipped * width;
        for (int64_t i = 0; i < std::ssize(line_taps); ++i) {
          for (const WindowAxis::Tap& tap : windows.width().phases[phase % across]) {
            const int64_t number = line_taps[i].number * k_.job.geometry.weight.dim(3) + tap.number;
            list.add(source + windows.tap_offset(i, tap),
                     filter + number * k_.weights.tap_floats(chunk), channels.size());
          }
        }
      }
      return list.all();
    }

    Region filter_region(int64_t panel, int64_t pass) const {
      if (k_.weights.offset(task_.panels.size(), 0) <= kResidentFilterFloats) return {};
      const int64_t first = k_.weights.offset(panel, chunks_of(pass).begin);
      const int64_t end = k_.weights.offset(panel, chunks_of(pass).end);
      return {filter_ + first, (end - first) * int64_t{sizeof(float)}};
    }

    void expect_target(int64_t block) {
      const Range pixels = k_.split.block(block);
      for (int64_t panel = task_.panels.begin; panel < task_.panels.end; ++panel) {
        k_.epilogue_.expect(args_, pixels.begin, pixels.size(), k_.job.target.chunks[panel],
                            lookahead_);
      }
    }

    // In the order of need: this block's epilogue, and the next source.
    void expect_after(int64_t block, int64_t pass) {
      const int64_t for_weight = k_.weight_sums ? k_.weight_sums->products(chunks_of(pass)) : 0;
      lookahead_.restart(task_.panels.size() * (products_in_panel() + for_weight));
      if (++pass == k_.passes) {
        if (!finish_) expect_target(block);
        pass = 0;
        if (++block == task_.blocks.end) return;
      }
      if (k_.input_reader_ && pass == 0) {
        const Range pixels = k_.split.block(block);
        k_.input_reader_->expect(args_, pixels.begin, pixels.size(),
                                 k_.job.target.chunks.of(task_.panels), lookahead_);
      }
      // A finish needs its images as soon as the products start.
      if (finish_ && pass + 1 == k_.passes) expect_target(block);
      const std::span strips =
          k_.windows.cut(k_.split.block(block), k_.strips.in(scratch_) + k_.windows.most_strips());
      k_.windows.expect(reader_, args_, strips, k_.job.source.chunks.of(chunks_of(pass)),
                        lookahead_);
    }

    const float* read_source(Range pixels, Range chunks) const {
      if (k_.in_place) {
        return static_cast<const float*>(args_.inputs[*k_.in_place]) +
               pixels.begin * k_.pixel_step() + chunks.begin * k_.chunk_step();
      }
      float* source = k_.source.in(scratch_);
      for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        k_.windows.read(reader_, args_, strips_, k_.job.source.chunks[chunk],
                        source + (chunk - chunks.begin) * k_.chunk_step());
      }
      return source;
    }

    void run_pass(int64_t block, int64_t pass) {
      const Range pixels = k_.split.block(block);
      const Range chunks = chunks_of(pass);
      const Chunks& panels = k_.job.target.chunks;
      const bool is_last = pass + 1 == k_.passes;
      const int64_t next_pass = is_last ? 0 : pass + 1;
      const float* source = read_source(pixels, chunks);
      const simd::Finish* finish = is_last && finish_ ? &*finish_ : nullptr;

      expect_after(block, pass);
      PointwiseSums::Source of_output{source, chunks, k_.chunk_step(), k_.pixel_step(),
                                      pixels.size()};
      if (k_.weight_sums) of_output = k_.weight_sums->prepared(of_output, scratch_);
      for (int64_t panel = task_.panels.begin; panel < task_.panels.end; ++panel) {
        const int64_t slot = k_.passes > 1 ? panel - task_.panels.begin : 0;
        float* sums = k_.sums.in(scratch_) + slot * k_.sum_floats;
        if (const std::optional<PointwiseSums>& of_weight = k_.weight_sums) {
          if (pass == 0)
            of_weight->read_input(*k_.input_reader_, args_, pixels, panel, slot, scratch_);
          of_weight->add(args_, of_output, {run_, panel, slot, block == task_.blocks.begin},
                         scratch_, lookahead_);
        }
        Region next = panel + 1 < task_.panels.end ? filter_region(panel + 1, pass)
                                                   : filter_region(task_.panels.begin, next_pass);
        const int64_t part = ceil_div(next.bytes, products_in_panel());
        k_.weights.groups().for_each_band(panels[panel], [&](Range band) {
          const int64_t column = band.begin - panels[panel].begin;
          for (int64_t phase = 0; phase < phase_count(); ++phase) {
            const Range rows = phase_rows_[phase];
            lookahead_.multiply({.rows = rows.size(),
                                 .columns = band.size(),
                                 .segments = segments_of(phase, chunks, panel, band),
                                 .a = source,
                                 .a_rows = is_in_order() ? nullptr : source_rows() + rows.begin,
                                 .a_step = k_.pixel_step(),
                                 .b = filter_ + k_.weights.offset(panel, 0) + column,
                                 .b_step = panels.width(),
                                 .c = sums + column,
                                 .c_rows = phase_count() == 1 ? nullptr : sum_rows() + rows.begin,
                                 .c_step = panels.width(),
                                 .accumulates = pass > 0,
                                 .is_paired = k_.job.pairs_channels,
                                 .destination = {finish, pixels.begin, band.begin}},
                                {{next.data, part}});
            next.data = static_cast<const std::byte*>(next.data) + part;
          }
        });
        if (is_last && finish == nullptr) {
          k_.epilogue_.run(args_, pixels.begin, pixels.size(), panels[panel], sums, totals_);
        }
      }
    }

    const Direct& k_;
    const KernelArgs& args_;
    const float* filter_;
    TargetSplit::Task task_;
    int64_t run_;
    const LineLoop& reader_;
    std::byte* scratch_;
    double* totals_;
    std::optional<simd::Finish> finish_;
    std::span<const Windows::Strip> strips_;
    std::array<Range, kMostStride * kMostStride> phase_rows_;
    Lookahead lookahead_;
  };

  // Only the first group of panels stores what the prologue leaves for later ops.
  LineLoop first_reader_;
  LineLoop other_reader_;
  std::optional<PixelLoop> input_reader_;
  PixelLoop epilogue_;
  std::optional<Finisher> finisher_;
};

}  // namespace

Algorithm direct_to_target(const Job& job) { return algorithm_of<Direct>(Plan(job)); }

}  // namespace tandem::conv
