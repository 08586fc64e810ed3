#pragma once

#include "ops/cpu/conv/pixel_loop.h"
#include "ops/cpu/conv/split.h"
#include "runtime/threads.h"

namespace tandem::conv {

// The workspace of a kernel that makes the target image, and the frame around its tasks.
class TargetTasks {
 public:
  // What one task works with.
  struct Context {
    const KernelArgs& args;
    TargetSplit::Task task;
    int64_t run;
    const float* filter;
    std::byte* scratch;
    double* totals;
  };

  TargetTasks() = default;
  TargetTasks(const Job& job, int64_t tasks, int64_t packed_floats, const Space& scratch,
              Space& workspace)
      : total_count_(PixelLoop::total_count(*job.op.epilogue)),
        scratch_bytes_(scratch.bytes()),
        packed_(workspace.add<float>(job.op.is_packed ? 0 : packed_floats)),
        totals_(workspace.add<double>(tasks * total_count_)),
        scratches_(workspace.add<std::byte>(job.threads * scratch_bytes_)) {}

  // Has the plan pack the weight, runs the tasks, and finishes the epilogue's reductions.
  void run(const auto& plan, const PixelLoop& epilogue, const KernelArgs& args,
           const auto& run_task) const {
    const auto* filter = static_cast<const float*>(args.inputs[plan.job.op.weight]);
    if (!plan.job.op.is_packed) {
      plan.pack(filter, packed_.in(args.workspace));
      filter = packed_.in(args.workspace);
    }
    parallel_for(plan.job.threads, plan.split.tasks(), [&](int64_t task, int thread) {
      double* totals = totals_.in(args.workspace) + task * total_count_;
      epilogue.clear_totals(totals);
      run_task(Context{args, plan.split[task], plan.split.run_of(task), filter,
                       scratches_.in(args.workspace) + thread * scratch_bytes_, totals});
      // Stores that bypass the caches are not ordered with the others.
      asm volatile("sfence" ::: "memory");
    });
    epilogue.finish_totals(args, totals_.in(args.workspace), plan.split.tasks());
  }

 private:
  int64_t total_count_ = 0;
  int64_t scratch_bytes_ = 0;
  Space::Piece<float> packed_;
  Space::Piece<double> totals_;
  Space::Piece<std::byte> scratches_;
};

}  // namespace tandem::conv
