#include "graph/compile/compiler.h"

#include <algorithm>

#include "graph/compile/budget.h"
#include "graph/compile/drafter.h"
#include "graph/compile/pipeline.h"
#include "runtime/scoped_value.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

// The packer leaves gaps, which a mix of the two extremes may make wider than either does.
constexpr int64_t kGapShare = 32;

// Fused convolutions keep the most packed weights, and a library's the most images.
Surplus surplus_before_tuning(const Graph& graph, const MemoryPlan& likely,
                              CompileContext& context) {
  KernelChooser& chooser = context.chooser;
  const bool has_budget = context.saver.options().budget.has_value();
  const KernelChooser::Decisions decisions = chooser.decisions();
  Drafter drafter(context);
  Surplus surplus;
  int64_t arena = 0;
  int64_t tuning = 0;
  for (const Guess guess : {Guess::kLargestThatFuses, Guess::kLargestThatDoesNot}) {
    const ScopedValue guessing(chooser.policy().guess, guess);
    const Executable step = drafter.compile_with(
        graph, has_budget ? Efforts() : context.saver.in_full(), drafter.no_dump());
    arena = std::max(arena, step.plan().frame_bytes + step.plan().arena_bytes);
    tuning = std::max(tuning, chooser.decisions().tuning_bytes);
    surplus.kept = std::max(surplus.kept, step.plan().capture_bytes - likely.capture_bytes);
    chooser.restore(decisions);
  }
  // The timing is over before any weight is packed, so it has the room of those.
  const int64_t packed = likely.capture_bytes + surplus.kept - capture_bytes(graph);
  arena = std::max(arena, tuning - packed);
  surplus.in_arena =
      std::max<int64_t>(arena + arena / kGapShare - likely.frame_bytes - likely.arena_bytes, 0);
  if (has_budget) {
    surplus.in_arena =
        std::min(surplus.in_arena, budget_for_step(graph, context) - likely.total_bytes());
  }
  return surplus;
}

// Little exists yet but the captures, so the timing may have all that they leave.
Referee referee_for(const Graph& graph, CompileContext& context) {
  const Backend& backend = graph.device.backend();
  int64_t room =
      backend.is_absent() ? kAnyRoom : graph.device.backend().allocator().available_bytes();
  if (context.saver.options().budget) {
    room = std::min(room, budget_for_step(graph, context) - capture_bytes(graph));
    for (const ValueId input : graph.inputs) room -= graph.type(input).bytes();
  }
  return [&chooser = context.chooser, room](const Contest& contest) {
    return chooser.prefers_together(contest, room);
  };
}

}  // namespace

Executable compile_graph(Graph graph, CompileContext& context, IrDump& dump) {
  const auto seconds_counted = [&] {
    return context.times.jit + context.times.kernels + context.chooser.tune_seconds();
  };
  const double counted_before = seconds_counted();
  const Stopwatch stopwatch;
  // A folder that will not do is refused before any long work.
  context.saver.drop_swap_if_unusable(graph.device);
  if (dump.is_on()) dump.write("trace.txt", to_text(graph));
  const PipelineJob job{.level = context.level,
                        .split = context.split,
                        .split_load = &context.split_load,
                        .may_recompute = !context.saver.methods().empty(),
                        .may_quantize = context.saver.options().quantize,
                        .has_prelude = Drafter(context).has_prelude(graph),
                        .referee = referee_for(graph, context)};
  graph = run_part(Part::kRewrite, std::move(graph), job, dump);
  context.chooser.check_pins(tuned_problems(graph));
  Executable executable = context.saver.options().budget
                              ? compile_within_budget(graph, context, dump)
                              : Drafter(context).compile_with(graph, context.saver.in_full(), dump);
  if (context.chooser.untimed_problems() > 0 && !graph.device.backend().is_absent())
    context.surplus = surplus_before_tuning(graph, executable.plan(), context);
  context.times.plan += stopwatch.seconds() - (seconds_counted() - counted_before);
  return executable;
}

}  // namespace tandem
