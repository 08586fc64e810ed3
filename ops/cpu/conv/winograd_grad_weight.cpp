// Winograd's algorithm for a weight's gradient: the planes of both images are multiplied and summed
// over the tiles, and only the sums are transformed back.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/tiles.h"
#include "ops/cpu/conv/weights.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

constexpr int kGroups = PlaneLayout::kGroups;

struct Plan {
  Plan(Job given, const TileGrid& tile_grid, int64_t tiles_in_block, int64_t most_blocks)
      : job(std::move(given)),
        grid(tile_grid),
        weights(job),
        split(job, {grid.tiles(), knob("GL", 256), most_blocks}),
        step(std::min(tiles_in_block, ceil_div(grid.tiles(), split.shares))),
        layout(grid, step),
        // The spare vector keeps the groups in different sets of the cache.
        group_floats(weights.tap_floats(0) + simd::kLanes),
        sum(job, split.shares, workspace) {
    source = scratch.add<float>(split.most_chunks() * layout.chunk_floats());
    target = scratch.add<float>(layout.chunk_floats());
    const bool keeps_sums = step < ceil_div(grid.tiles(), split.shares);
    sums_step = keeps_sums ? kGroups * group_floats : 0;
    sums = scratch.add<float>((keeps_sums ? split.most_panels() * split.most_chunks() : 1) *
                              kGroups * group_floats);
    taps = scratch.add<float>(weights.taps() * weights.tap_floats(0));
    strip = scratch.add<float>(TileMover::strip_floats(grid));
    places = scratch.add<int32_t>(step * grid.planes());
    scratches = workspace.add<std::byte>(job.threads * scratch.bytes());
  }

  Job job;
  TileGrid grid;
  WeightBlocks weights;
  GradientSplit split;
  // The tiles that are transformed at once.
  int64_t step;
  PlaneLayout layout;
  int64_t group_floats;
  // From one block's sums to the next. If one step takes all tiles, the blocks share their memory.
  int64_t sums_step;

  Space workspace;
  GradientSum sum;
  Space::Piece<std::byte> scratches;

  Space scratch;
  Space::Piece<float> source, target, sums, taps, strip;
  Space::Piece<int32_t> places;
};

class WinogradGradWeight final : public Kernel, Plan {
 public:
  explicit WinogradGradWeight(const Plan& plan)
      : Plan(plan),
        source_reader_(job, grid, simd::TileTransform::kInput),
        target_reader_(job, grid, simd::TileTransform::kOutputGradient) {}

  void run(const KernelArgs& args) override {
    parallel_for(job.threads, split.tasks(), [&](int64_t number, int thread) {
      const Task task = split[number];
      const int64_t steps = ceil_div(task.units.size(), step);
      for (int64_t i = 0; i < steps; ++i) {
        add_tiles(args, task, task.units.share(i, steps),
                  i + 1 < steps ? task.units.share(i + 1, steps) : Range{},
                  scratches.in(args.workspace) + thread * scratch.bytes());
      }
    });
    sum.finish(args);
  }

 private:
  using Task = GradientSplit::Task;

  void add_tiles(const KernelArgs& args, const Task& task, Range tiles, Range next_tiles,
                 std::byte* memory) const {
    const TileBlock block{tiles, places.in(memory), strip.in(memory)};
    const PlaneLayout::Counts rows = layout.place(tiles, places.in(memory));
    const auto source_of = [&](int64_t chunk) {
      return source.in(memory) + (chunk - task.chunks.begin) * layout.chunk_floats();
    };
    for (int64_t chunk = task.chunks.begin; chunk < task.chunks.end; ++chunk) {
      source_reader_.move(args, block, job.source.chunks[chunk], source_of(chunk));
    }

    Lookahead lookahead;
    float* block_sums = sums.in(memory);
    for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
      target_reader_.move(args, block, job.target.chunks[panel], target.in(memory));
      lookahead.restart(task.chunks.size() * kGroups);
      const int64_t fetch = KNOB("GF", 1);
      if (!fetch) {
      } else if (panel + 1 < task.panels.end) {
        target_reader_.expect(args, tiles, job.target.chunks[panel + 1], lookahead);
      } else {
        source_reader_.expect(args, next_tiles, job.source.chunks.of(task.chunks), lookahead);
        target_reader_.expect(args, next_tiles, job.target.chunks[task.panels.begin], lookahead);
      }

      for (int64_t chunk = task.chunks.begin; chunk < task.chunks.end; ++chunk) {
        for (int group = 0; group < kGroups; ++group) {
          const simd::Segment segment{0, 0, rows[group]};
          const int64_t urgent = KNOB("GU", 7);
          const int next = (group + 1) % kGroups;
          const Region regions[4] = {
              {},
              {source_of(chunk + (group + 1) / kGroups) + layout.group_offset(next),
               rows[next] * grid.row_floats * 4},
              {target.in(memory) + layout.group_offset(next), rows[next] * grid.row_floats * 4},
              {block_sums + (group + 1) * group_floats, group_floats * 4}};
          lookahead.multiply({.rows = job.source.chunks[chunk].size(),
                              .columns = job.target.chunks[panel].size(),
                              .segments = {&segment, 1},
                              .a = source_of(chunk) + layout.group_offset(group),
                              .a_step = grid.row_floats,
                              .is_transposed = true,
                              .b = target.in(memory) + layout.group_offset(group),
                              .b_step = grid.row_floats,
                              .c = block_sums + group * group_floats,
                              .c_step = job.target.chunks.width(),
                              .accumulates = tiles.begin > task.units.begin},
                             {regions[urgent & 1 ? 1 : 0], regions[urgent & 2 ? 2 : 0],
                              regions[urgent & 4 ? 3 : 0]});
        }
        if (next_tiles.size() == 0) {
          const int64_t floats = weights.tap_floats(chunk);
          simd::transform_filter_gradient(
              *grid.scheme, {floats, taps.in(memory), floats, block_sums, group_floats});
          sum.put(args, task.share, panel, chunk, taps.in(memory));
        }
        block_sums += sums_step;
      }
    }
  }

  TileMover source_reader_;
  TileMover target_reader_;
};

}  // namespace

Algorithm winograd_to_weight(const Job& job, const TileGrid& grid, int64_t tiles_in_block,
                             int64_t most_blocks) {
  return algorithm_of<WinogradGradWeight>(Plan(job, grid, tiles_in_block, most_blocks));
}

}  // namespace tandem::conv
