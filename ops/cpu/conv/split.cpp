#include "ops/cpu/conv/split.h"

namespace tandem::conv {
namespace {

// With several tasks each, a thread that was held up costs little.
constexpr int64_t kTasksPerThread = 8;
// But a thread that keeps to one part of a small image finds it in its own cache, layer after
// layer.
constexpr int64_t kLeastElementsInTask = 512 << 10;

int64_t tasks_per_thread(const Job& job) {
  const int64_t elements = job.geometry.input.elements() + job.geometry.output.elements();
  return std::clamp<int64_t>(elements / job.threads / kLeastElementsInTask, 1, kTasksPerThread);
}

int64_t widest_group(const Chunks& panels, int64_t groups) {
  int64_t widest = 0;
  for (int64_t group = 0; group < groups; ++group)
    widest = std::max(widest, panels.of(Range{0, panels.count()}.share(group, groups)).size());
  return widest;
}

}  // namespace

int64_t even_parts(int64_t groups, int threads, int64_t wanted, int64_t most) {
  if (threads == 1) return 1;
  const auto is_even = [&](int64_t parts) {
    return 10 * parts * groups >= 9 * round_up(parts * groups, threads);
  };
  wanted = std::min({wanted, ceil_div(threads * kTasksPerThread, groups), most});
  for (int64_t parts = wanted; parts > 0; --parts) {
    if (is_even(parts)) return parts;
  }
  while (wanted < most && !is_even(wanted)) ++wanted;
  return wanted;
}

TargetSplit::TargetSplit(const Job& job, const Limits& limits)
    : units(limits.units),
      panels(job.target.chunks.count()),
      panel_groups(ceil_div(panels, limits.most_panels)) {
  const int64_t most_blocks = std::max<int64_t>(units / limits.least_in_block, 1);
  const auto wants_more = [&] {
    const int64_t tasks = panel_groups * most_blocks;
    return tasks < job.threads ||
           (job.threads > 1 && 2 * tasks < tasks_per_thread(job) * job.threads &&
            panels >= 2 * panel_groups * limits.least_panels);
  };
  while (panel_groups < panels && wants_more()) {
    panel_groups = std::min(2 * panel_groups, panels);
  }
  const auto runs_with = [&](int64_t groups) {
    const int64_t wanted = std::min(ceil_div(units, limits.most_in_block),
                                    ceil_div(job.threads * tasks_per_thread(job), groups));
    return even_parts(groups, job.threads, wanted, units);
  };
  const auto time_with = [&](int64_t groups) {
    const int64_t parts = runs_with(groups);
    return ceil_div(groups * parts, job.threads) * widest_group(job.target.chunks, groups) *
           (ceil_div(units, parts) + *limits.units_for_weights);
  };
  if (const int64_t fewer = ceil_div(panel_groups, 2);
      limits.units_for_weights && fewer * limits.most_panels >= panels &&
      panel_groups * runs_with(panel_groups) <= job.threads &&
      time_with(fewer) < time_with(panel_groups)) {
    panel_groups = fewer;
  }
  runs = runs_with(panel_groups);
  blocks = std::min(round_up(ceil_div(units, limits.most_in_block), runs), units);
}

TargetSplit::Task TargetSplit::operator[](int64_t task) const {
  return {Range{0, blocks}.share(run_of(task), runs),
          Range{0, panels}.share(task % panel_groups, panel_groups)};
}

std::vector<int64_t> TargetSplit::task_sizes() const {
  std::vector<int64_t> sizes(tasks());
  for (int64_t number = 0; number < tasks(); ++number) {
    const Task task = (*this)[number];
    sizes[number] =
        task.panels.size() * (block(task.blocks.end - 1).end - block(task.blocks.begin).begin);
  }
  return sizes;
}

}  // namespace tandem::conv
