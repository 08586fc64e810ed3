// Winograd's algorithm, forward and for the input's gradient. A block of tiles is transformed,
// multiplied and transformed back by one thread, and its products overwrite its spent planes.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/target_tasks.h"
#include "ops/cpu/conv/tiles.h"
#include "ops/cpu/conv/weights.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

// A filter that is smaller stays in the second-level cache.
constexpr int64_t kResidentFilterFloats = 64 << 10;

// A block has to repay reading the whole filter, even if its planes then overflow the cache.
TargetSplit::Limits limits_for(const Job& job, const TileGrid& grid) {
  const bool has_large_planes = grid.planes() > grid.groups() && job.source.chunks.count() <= 2;
  const int64_t tiles = has_large_planes ? 24 : 66;
  return {.units = grid.tiles(),
          .most_in_block = tiles,
          .least_in_block = std::min<int64_t>(tiles, 48),
          .most_panels = 8,
          .least_panels = 4};
}

struct Plan {
  Plan(Job given, const TileGrid& tile_grid, bool pairs)
      : job(std::move(given)),
        grid(tile_grid),
        in_float(pairs ? 2 : 1),
        weights(job),
        split(job, limits_for(job, grid)),
        layout(grid, split.most_units()) {
    planes = scratch.add<float>(std::max(job.source.chunks.count(), split.most_panels()) *
                                layout.chunk_floats());
    strip = scratch.add<float>(TileMover::strip_floats(grid));
    places = scratch.add<int32_t>(split.most_units() * grid.planes());

    tasks = {job, split.tasks(), packed_floats(), scratch, workspace};
  }

  // The transformed filter is [group][panel][source channel][target channel], with a spare vector
  // after each group to keep the groups in different sets of the cache.
  int64_t panel_floats() const {
    return job.source.chunks.channels / in_float * job.target.chunks.width();
  }
  int64_t chunk_offset(int64_t chunk) const { return chunk * weights.tap_floats(0) / in_float; }
  int64_t group_floats() const { return job.target.chunks.count() * panel_floats() + simd::kLanes; }
  int64_t packed_floats() const { return grid.groups() * group_floats(); }

  void pack(const void* weight, float* to) const {
    const int64_t chunks = job.source.chunks.count();
    parallel_for(job.threads, weights.count(), [&](int64_t block, int) {
      const int64_t panel = block / chunks;
      const int64_t chunk = block % chunks;
      alignas(64) std::array<float, 9 * WeightBlocks::kMostTapFloats> taps;
      weights.pack(weight, panel, chunk, taps.data());
      const int64_t floats = weights.tap_floats(chunk);
      const simd::FilterRun run{floats, taps.data(), floats,
                                to + panel * panel_floats() + chunk_offset(chunk), group_floats()};
      in_float == 1 ? simd::transform_filter(*grid.scheme, run) : transform_in_pairs(run);
    });
  }
  void transform_in_pairs(const simd::FilterRun& run) const {
    constexpr int64_t kTwoRows = 2 * Chunks::kSize;
    const int64_t width = job.target.chunks.width();
    alignas(64) std::array<float, kTwoRows * simd::kMostFilterPlanes * simd::kMostFilterPlanes>
        wide;
    for (int64_t at = 0; at < run.floats; at += 2 * width) {
      simd::transform_filter(*grid.scheme,
                             {2 * width, run.taps + at, run.tap_step, wide.data(), kTwoRows});
      for (int64_t group = 0; group < grid.groups(); ++group) {
        simd::pair_rows({&wide.at(group * kTwoRows), width,
                         run.planes + group * run.plane_step + at / 2, width, 2, width});
      }
    }
  }

  Job job;
  TileGrid grid;
  // The channels that one float of a factor holds.
  int64_t in_float;
  WeightBlocks weights;
  TargetSplit split;
  PlaneLayout layout;

  Space scratch;
  Space::Piece<float> planes, strip;
  Space::Piece<int32_t> places;

  Space workspace;
  TargetTasks tasks;
};

class Winograd final : public Kernel, Plan {
 public:
  explicit Winograd(const Plan& plan)
      : Plan(plan),
        reader_(job, grid, simd::TileTransform::kInput),
        writer_(job, grid, simd::TileTransform::kOutput) {
    for (int64_t chunk = 0; chunk < job.source.chunks.count(); ++chunk) {
      segments_.push_back({static_cast<int32_t>(chunk * layout.chunk_floats()),
                           static_cast<int32_t>(chunk_offset(chunk)),
                           static_cast<int32_t>(job.source.chunks[chunk].size() / in_float)});
    }
  }

  void run(const KernelArgs& args) override {
    tasks.run(static_cast<const Plan&>(*this), writer_.loop(), args,
              [&](const TargetTasks::Context& context) { run_task(context); });
  }

 private:
  void run_task(const TargetTasks::Context& context) const {
    const auto& [args, task, run, filter, memory, task_totals] = context;
    const Chunks& chunks = job.source.chunks;
    const Chunks& panels = job.target.chunks;
    float* products = planes.in(memory);
    float* inputs = products + layout.shift();
    Lookahead lookahead;

    for (int64_t number = task.blocks.begin; number < task.blocks.end; ++number) {
      const TileBlock block{split.block(number), places.in(memory), strip.in(memory)};
      const PlaneLayout::Counts rows =
          layout.place(block.tiles, number == task.blocks.begin, places.in(memory));
      for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
        reader_.move(args, block, chunks[chunk], inputs + chunk * layout.chunk_floats());
      }

      lookahead.restart(grid.groups() * task.panels.size());
      writer_.expect(args, block.tiles, panels.of(task.panels), lookahead);
      if (number + 1 < task.blocks.end) {
        reader_.expect(args, split.block(number + 1), {0, chunks.channels}, lookahead);
      }
      multiply(filter, task.panels, rows, inputs, products, lookahead);

      for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
        writer_.move(args, block, panels[panel],
                     products + (panel - task.panels.begin) * layout.chunk_floats(), task_totals);
      }
    }
  }

  void multiply(const float* filter, Range panels, const PlaneLayout::Counts& rows, float* inputs,
                float* products, Lookahead& lookahead) const {
    const auto filter_of = [&](int group, int64_t panel) {
      return filter + group * group_floats() + panel * panel_floats();
    };
    const int64_t fetched_bytes =
        packed_floats() > kResidentFilterFloats ? panel_floats() * int64_t{sizeof(float)} : 0;
    for (int group = 0; group < grid.groups(); ++group) {
      for (int64_t chunk = 0; in_float > 1 && chunk < job.source.chunks.count(); ++chunk) {
        float* plane = inputs + chunk * layout.chunk_floats() + layout.group_offset(group);
        simd::pair_columns(
            {plane, grid.row_floats, plane, grid.row_floats, rows[group], Chunks::kSize});
      }
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const float* next = panel + 1 < panels.end
                                ? filter_of(group, panel + 1)
                                : filter_of((group + 1) % grid.groups(), panels.begin);
        lookahead.multiply({.rows = rows[group],
                            .columns = job.target.chunks[panel].size(),
                            .segments = segments_,
                            .a = inputs + layout.group_offset(group),
                            .a_step = grid.row_floats,
                            .b = filter_of(group, panel),
                            .b_step = job.target.chunks.width(),
                            .c = products + (panel - panels.begin) * layout.chunk_floats() +
                                 layout.group_offset(group),
                            .c_step = grid.row_floats,
                            .is_paired = in_float > 1},
                           {{next, fetched_bytes}});
      }
    }
  }

  TileMover reader_;
  TileMover writer_;
  std::vector<simd::Segment> segments_;
};

}  // namespace

Algorithm winograd_to_target(const Job& job, const TileGrid& grid, bool pairs) {
  return algorithm_of<Winograd>(Plan(job, grid, pairs));
}

}  // namespace tandem::conv
