#include "graph/saving/saver.h"

#include "graph/pipeline.h"
#include "graph/saving/recompute.h"
#include "graph/saving/swap.h"

namespace tandem {
namespace {

// The part of recompute's effort that goes to cheap values, which come before any segment.
constexpr double kCheapEffort = 0.25;
// Enough for a batch norm, a residual sum and a ReLU, each as a kernel of its own.
constexpr double kCheapPasses = 8;
// Beside its codes, a value has a share of a mask and of its group's bounds.
constexpr double kExtraBits = 1;
// A checkpoint that is swapped out still counts a little, so that there are no more than need be.
constexpr double kSwappedShare = 0.1;

}  // namespace

MemorySaver::MemorySaver(MemoryOptions options) : options_(std::move(options)) {
  if (options_.budget.value_or(1) < 1) fail("the memory budget must be at least a byte");
  if (options_.most_bits < 1 || options_.most_bits > Coding::kMostBits) {
    fail("the most bits for a value must be 1 to {}, not {}", Coding::kMostBits,
         options_.most_bits);
  }
  if (!(options_.mean_bits >= 1 && options_.mean_bits <= options_.most_bits)) {
    fail(
        "the mean bits (--cabits) must be from 1 to the most bits (--ibits), which is {}, but are "
        "{}",
        options_.most_bits, options_.mean_bits);
  }
  if (options_.recompute) methods_.push_back(kRecompute);
  if (options_.quantize) methods_.push_back(kQuantize);
  if (options_.swap) methods_.push_back(kSwap);
  if (methods_.empty() && options_.budget) methods_ = {kRecompute, kSwap};
}

Efforts MemorySaver::in_full() const {
  Efforts efforts{};
  for (const Method method : methods_) efforts[method] = 1;
  return efforts;
}

const std::shared_ptr<SwapSpace>& MemorySaver::swap_space(Device device) {
  std::shared_ptr<SwapSpace>& space = spaces_[device.name()];
  if (!space) space = make_swap_space(device, options_.swap_dir);
  return space;
}

void MemorySaver::drop_swap_if_unusable(Device device) try {
  if (std::ranges::count(methods_, kSwap) > 0) swap_space(device);
} catch (const InputError& error) {
  if (options_.swap || !options_.swap_dir.empty()) throw;
  warn(fmt::format("the budget has to do without swapping: {}", error.what()));
  std::erase(methods_, kSwap);
}

QuantizedGraph MemorySaver::apply(Graph graph, const Efforts& efforts, bool reuses_inputs,
                                  IrDump& dump) {
  QuantizedGraph result{std::move(graph)};
  const auto run = [&](std::string_view name, double effort, auto&& pass) {
    if (effort <= 0) return;
    const StepOutline outline(result.graph, reuses_inputs);
    if (outline.saved.empty()) return;
    result.graph =
        run_pass(name, [&] { return pass(result.graph, outline, std::min(effort, 1.0)); }, dump);
  };

  // A quantiser has no use for the cheap values, as it stores whatever the backward pass reads.
  const bool quantizes = efforts[kQuantize] > 0;
  double segment_effort = efforts[kRecompute];
  run("recompute_cheap_values", quantizes ? 0 : efforts[kRecompute] / kCheapEffort,
      [&](const Graph& old, const StepOutline& outline, double effort) {
        std::optional<Graph> remade = recompute_cheap_values(old, outline, effort, kCheapPasses);
        if (!remade) return old;
        segment_effort = (segment_effort - kCheapEffort) / (1 - kCheapEffort);
        return *std::move(remade);
      });
  run("recompute_segments", segment_effort,
      [&](const Graph& old, const StepOutline& outline, double effort) {
        const double share = (options_.mean_bits + kExtraBits) / (8 * sizeof(float));
        return recompute_segments(
            old, outline, effort,
            {1 - efforts[kQuantize] * (1 - share), 1 - efforts[kSwap] * (1 - kSwappedShare)});
      });
  run("quantize", efforts[kQuantize],
      [&](const Graph& old, const StepOutline& outline, double effort) {
        MemoryOptions options = options_;
        // One pool for all the layers would stay whole, and leave the other methods nothing to
        // save.
        if (options.allocation == BitAllocation::kByLayer &&
            (efforts[kRecompute] > 0 || efforts[kSwap] > 0)) {
          options.allocation = BitAllocation::kBySample;
        }
        auto [quantized, ledger] = quantize_saved_values(old, outline, effort, options);
        result.ledger = ledger;
        return quantized;
      });
  run("swap", efforts[kSwap], [&](const Graph& old, const StepOutline& outline, double effort) {
    return swap_saved_values(old, outline, effort, swap_space(old.device));
  });
  return result;
}

}  // namespace tandem
