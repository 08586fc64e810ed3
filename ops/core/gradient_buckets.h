#pragma once

#include "ops/defs/collective.h"

namespace tandem {

// While it is set, on this thread, `grad` gives the mean over the ranks. Set it with a ScopedValue.
std::shared_ptr<Communicator>& gradient_communicator();

// Starts to average gradients as the backward pass finishes them, a bucket at a time. The order is
// the tape's, which no timing and no pass has a say in, so all ranks make the same buckets.
class GradientBuckets {
 public:
  // The last bucket overlaps nothing, and each one costs a round of latency.
  static constexpr int64_t kBucketBytes = 8 << 20;

  explicit GradientBuckets(std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  // Takes the gradient. `finish` puts the mean in its place, which must stay where it is till then.
  void add(Tensor& gradient);
  void finish() &&;

 private:
  struct Bucket {
    std::vector<Tensor*> places;
    Types types;
    Tensor values;
  };
  void start_bucket();

  std::shared_ptr<Communicator> communicator_;
  std::vector<Bucket> started_;
  std::vector<Tensor*> waiting_;
  int64_t waiting_bytes_ = 0;
};

}  // namespace tandem
