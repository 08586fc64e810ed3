// Winograd's algorithm for a weight's gradient: the planes of both images are multiplied and summed
// over the tiles, and only the sums are transformed back.
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/tiles.h"
#include "ops/cpu/conv/weights.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

// A share of the batch has to repay transforming and adding up its sums.
constexpr int64_t kLeastTiles = 256;
// A task transforms all tiles of its own channels, so large tasks repeat less of that work.
constexpr int64_t kMostBlocks = 16;

struct Plan {
  Plan(Job given, const TileGrid& tile_grid)
      : job(std::move(given)),
        grid(tile_grid),
        weights(job),
        split(job, {grid.tiles(), kLeastTiles, kMostBlocks}),
        step(std::min<int64_t>(grid.planes() > grid.groups() ? 32 : 64,
                               ceil_div(grid.tiles(), split.shares))),
        layout(grid, step),
        // The spare vector keeps the groups in different sets of the cache.
        group_floats(weights.tap_floats(0) + simd::kLanes),
        sum(job, split.shares, workspace) {
    source = scratch.add<float>(split.most_chunks() * layout.chunk_floats());
    target = scratch.add<float>(layout.chunk_floats());
    const bool keeps_sums = step < ceil_div(grid.tiles(), split.shares);
    sums_step = keeps_sums ? grid.groups() * group_floats : 0;
    sums = scratch.add<float>((keeps_sums ? split.most_panels() * split.most_chunks() : 1) *
                              grid.groups() * group_floats);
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
    const PlaneLayout::Counts rows =
        layout.place(tiles, tiles.begin == task.units.begin, places.in(memory));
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
      lookahead.restart(task.chunks.size() * grid.groups());
      if (panel + 1 < task.panels.end) {
        target_reader_.expect(args, tiles, job.target.chunks[panel + 1], lookahead);
      } else {
        source_reader_.expect(args, next_tiles, job.source.chunks.of(task.chunks), lookahead);
        target_reader_.expect(args, next_tiles, job.target.chunks[task.panels.begin], lookahead);
      }

      for (int64_t chunk = task.chunks.begin; chunk < task.chunks.end; ++chunk) {
        multiply(rows, {source_of(chunk), target.in(memory), block_sums},
                 job.source.chunks[chunk].size(), job.target.chunks[panel].size(),
                 tiles.begin > task.units.begin, lookahead);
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

  struct Matrices {
    const float* source;
    const float* target;
    float* sums;
  };

  void multiply(const PlaneLayout::Counts& rows, const Matrices& m, int64_t channels,
                int64_t filters, bool accumulates, Lookahead& lookahead) const {
    const bool overflows_cache = split.most_panels() * split.most_chunks() > 1;
    for (int group = 0; group < grid.groups(); ++group) {
      const simd::Segment segment{0, 0, rows[group]};
      const int next = (group + 1) % grid.groups();
      const auto bytes = [&](int64_t floats) {
        return overflows_cache ? floats * int64_t{sizeof(float)} : 0;
      };
      const int64_t plane_bytes = bytes(rows[next] * grid.row_floats);
      lookahead.multiply({.rows = channels,
                          .columns = filters,
                          .segments = {&segment, 1},
                          .a = m.source + layout.group_offset(group),
                          .a_step = grid.row_floats,
                          .is_transposed = true,
                          .b = m.target + layout.group_offset(group),
                          .b_step = grid.row_floats,
                          .c = m.sums + group * group_floats,
                          .c_step = job.target.chunks.width(),
                          .accumulates = accumulates},
                         {{m.source + layout.group_offset(next), plane_bytes},
                          {m.target + layout.group_offset(next), plane_bytes},
                          {m.sums + (group + 1) * group_floats, bytes(group_floats)}});
    }
  }

  TileMover source_reader_;
  TileMover target_reader_;
};

}  // namespace

Algorithm winograd_to_weight(const Job& job, const TileGrid& grid) {
  return algorithm_of<WinogradGradWeight>(Plan(job, grid));
}

}  // namespace tandem::conv
