// Two passes over the program's inputs, since a sample's bits depend on the ranges of them all: the
// first finds the bounds and stores the masks, and the second packs.
#include "ops/cpu/codes/quantize.h"

#include "ops/codes/bit_allocation.h"
#include "ops/cpu/codes/vectors.h"
#include "ops/cpu/conv/pixel_loop.h"
#include "ops/defs/quantize.h"
#include "runtime/threads.h"

namespace tandem {
namespace {

using conv::Chunks;
using conv::Range;

constexpr int64_t kBlockRows = 16;
constexpr int64_t kBlockFloats = kBlockRows * Chunks::kSize;
constexpr int64_t kTasksPerThread = 8;

struct Plan {
  explicit Plan(const Problem& problem)
      : op(problem.op.get<Quantize>()),
        shape(op.codings.at(0)),
        matrices(std::ssize(op.codings)),
        threads(problem.threads) {
    blocks = scratch.add<float>(matrices * kBlockFloats);
    lows = scratch.add<float>(matrices * shape.columns);
    highs = scratch.add<float>(matrices * shape.columns);
    energies = workspace.add<double>(matrices * shape.groups());
    scratches = workspace.add<std::byte>(threads * scratch.bytes());
  }

  Quantize op;
  Coding shape;
  int64_t matrices;
  int threads;
  conv::Space scratch;
  conv::Space::Piece<float> blocks, lows, highs;
  conv::Space workspace;
  conv::Space::Piece<double> energies;
  conv::Space::Piece<std::byte> scratches;
};

class Quantizer final : public Kernel, Plan {
 public:
  Quantizer(const Plan& plan, const TileCompiler& compile)
      : Plan(plan),
        first_pass_(op.program, {.row_step = Chunks::kSize, .matrix_step = kBlockFloats}, compile),
        second_pass_(op.program,
                     {.row_step = Chunks::kSize, .matrix_step = kBlockFloats, .is_private = true},
                     compile) {}

  void run(const KernelArgs& args) override {
    auto* pool = static_cast<std::byte*>(const_cast<void*>(args.inputs[Quantize::kPool]));
    const void* controls = args.inputs[Quantize::kControls];
    for_each_group(
        args, [&](int64_t group, std::byte* memory) { find_bounds(args, pool, group, memory); });
    for (int64_t i = 0; i < matrices; ++i) {
      const std::span<const double> own(energies.in(args.workspace) + i * shape.groups(),
                                        shape.groups());
      static_cast<float*>(args.outputs[0])[i] =
          place_samples(op.codings[i], op.controls_of(i, controls), own, op.most_bits, pool);
    }
    for_each_group(args, [&](int64_t group, std::byte* memory) {
      for_each_block(second_pass_, args, group, memory,
                     [&](int64_t i, const simd::CodeBlock& block) {
                       simd::pack(op.codings[i], pool, op.controls_of(i, controls).key, block);
                     });
    });
  }

 private:
  void for_each_group(const KernelArgs& args,
                      const std::function<void(int64_t, std::byte*)>& work) const {
    const int64_t tasks = std::min(shape.groups(), threads * kTasksPerThread);
    parallel_for(threads, tasks, [&](int64_t task, int thread) {
      const Range groups = Range{0, shape.groups()}.share(task, tasks);
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        work(group, scratches.in(args.workspace) + thread * scratch.bytes());
      }
    });
  }

  // Calls `take(matrix, block)`. Whole rows come before further rows, as they lie in memory.
  void for_each_block(const conv::PixelLoop& loop, const KernelArgs& args, int64_t group,
                      std::byte* memory, const auto& take) const {
    const Chunks chunks{shape.columns};
    const int64_t end = std::min((group + 1) * Coding::kGroupRows, shape.rows());
    for (int64_t row = group * Coding::kGroupRows; row < end; row += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, end - row);
      for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
        const Range columns = chunks[chunk];
        loop.run(args, row, rows, columns, blocks.in(memory));
        for (int64_t i = 0; i < matrices; ++i) {
          take(i, simd::CodeBlock{row, rows, 1, columns.begin, columns.size(),
                                  blocks.in(memory) + i * kBlockFloats, Chunks::kSize});
        }
      }
    }
  }

  void find_bounds(const KernelArgs& args, std::byte* pool, int64_t group,
                   std::byte* memory) const {
    const int64_t columns = shape.columns;
    float* low = lows.in(memory);
    float* high = highs.in(memory);
    std::fill_n(low, matrices * columns, std::numeric_limits<float>::infinity());
    std::fill_n(high, matrices * columns, -std::numeric_limits<float>::infinity());
    for_each_block(first_pass_, args, group, memory, [&](int64_t i, const simd::CodeBlock& block) {
      simd::widen_bounds(block, low + i * columns, high + i * columns);
    });
    for (int64_t i = 0; i < matrices; ++i) {
      BFloat16* minima =
          reinterpret_cast<BFloat16*>(pool + op.codings[i].minima()) + group * columns;
      BFloat16* ranges =
          reinterpret_cast<BFloat16*>(pool + op.codings[i].ranges()) + group * columns;
      double energy = 0;
      for (int64_t column = 0; column < columns; ++column) {
        const auto [minimum, range] = GroupBounds::around(*low++, *high++);
        minima[column] = minimum;
        ranges[column] = range;
        const double wide = static_cast<float>(range);
        energy += wide * wide;
      }
      energies.in(args.workspace)[i * shape.groups() + group] = energy;
    }
  }

  conv::PixelLoop first_pass_;
  conv::PixelLoop second_pass_;
};

}  // namespace

KernelFamily quantize_family(std::string name, TileCompiler compile) {
  return {std::move(name), DeviceKind::kCpu, is_one_of<Quantize>,
          [compile = std::move(compile)](const Problem& problem, const Offer& offer) {
            const Plan plan(problem);
            offer({.workspace_bytes = plan.workspace.bytes(),
                   .make = [=] { return std::make_unique<Quantizer>(plan, compile); }});
          }};
}

}  // namespace tandem
