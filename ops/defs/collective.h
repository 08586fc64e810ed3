#pragma once

// The two ends of averaging one bucket of gradients over the ranks. The bucket is the second op's
// input, so its memory stays its own for as long as the library works on it.

#include "ops/core/op.h"
#include "runtime/collectives/communicator.h"

namespace tandem {

// Copies f32 tensors into one bucket, and starts to average it.
struct AllReduceStart {
  static constexpr std::string_view kName = "all_reduce_start";
  static constexpr OpTraits kTraits{.is_collective = true};
  std::shared_ptr<Communicator> communicator;
  int bucket = 0;

  static void fields(auto& self, auto&& visit) { visit("bucket", self.bucket); }
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// Waits for the bucket, and copies the tensors out of it.
struct AllReduceWait {
  static constexpr std::string_view kName = "all_reduce_wait";
  static constexpr OpTraits kTraits{.is_collective = true};
  AllReduceStart start;
  Types outputs;

  static void fields(auto& self, auto&& visit) {
    visit("bucket", self.start.bucket);
    visit("outputs", self.outputs);
  }
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

}  // namespace tandem
