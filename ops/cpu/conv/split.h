// Divides a convolution among threads. A split depends only on the sizes and the thread count, so
// results repeat bit for bit.
#pragma once

#include "ops/cpu/conv/job.h"

namespace tandem::conv {

// Into how many parts to cut each of `groups`, so that the threads get about the same number of
// tasks, and several if `wanted` parts allow. It is at most `most`.
int64_t even_parts(int64_t groups, int threads, int64_t wanted, int64_t most);

// For the target image. A task takes a run of units (pixels or tiles), which it goes through in
// blocks, and a group of panels.
struct TargetSplit {
  struct Limits {
    int64_t units;
    // Those that fit in cache, and the fewest that repay reading the weights.
    int64_t most_in_block;
    int64_t least_in_block;
    // A task reads the source for its own panels, so with fewer than `least_panels` it is split
    // only to leave no thread idle.
    int64_t most_panels;
    int64_t least_panels;
    // Reading a panel's weights takes as long as this many units do. If that is known, tasks may
    // share the weights in order to be of one size.
    std::optional<int64_t> units_for_weights;
  };
  struct Task {
    Range blocks;
    Range panels;
  };

  TargetSplit(const Job& job, const Limits& limits);
  int64_t tasks() const { return runs * panel_groups; }
  Task operator[](int64_t task) const;
  int64_t run_of(int64_t task) const { return task / panel_groups; }
  Range block(int64_t number) const { return Range{0, units}.share(number, blocks); }
  std::vector<int64_t> task_sizes() const;
  int64_t most_units() const { return ceil_div(units, blocks); }
  int64_t most_panels() const { return ceil_div(panels, panel_groups); }

  int64_t units;
  int64_t panels;
  int64_t panel_groups;
  int64_t runs;
  int64_t blocks;
};

}  // namespace tandem::conv
