#pragma once

#include "ops/cpu/conv/job.h"
#include "ops/cpu/simd/finish.h"

namespace tandem::conv {

// An epilogue that is one chain of simple steps, which a kernel can take in its registers. They
// round as the generated loop would.
class Finisher {
 public:
  // Empty if the job's epilogue is no such chain.
  static std::optional<Finisher> of(const Job& job);

  simd::Finish bound_to(const KernelArgs& args) const;

 private:
  simd::Finish finish_;
  // The input that each step reads, if any.
  std::array<int, simd::Finish::kMostSteps> inputs_{};
  int output_ = 0;
};

}  // namespace tandem::conv
