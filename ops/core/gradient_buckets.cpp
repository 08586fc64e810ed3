#include "ops/core/gradient_buckets.h"

#include "ops/core/apply.h"
#include "runtime/scoped_value.h"

namespace tandem {
namespace {

Origin origin_of(size_t bucket) { return {fmt::format("all_reduce.{}", bucket), Phase::kBackward}; }

}  // namespace

std::shared_ptr<Communicator>& gradient_communicator() {
  thread_local std::shared_ptr<Communicator> communicator;
  return communicator;
}

void GradientBuckets::add(Tensor& gradient) {
  waiting_.push_back(&gradient);
  waiting_bytes_ += gradient.type().bytes();
  if (waiting_bytes_ >= kBucketBytes) start_bucket();
}

void GradientBuckets::start_bucket() {
  Tensors gradients;
  for (Tensor* place : waiting_) gradients.push_back(std::exchange(*place, {}));
  const ScopedValue origin(op_context().origin, origin_of(started_.size()));
  const AllReduceStart start{communicator_, static_cast<int>(started_.size())};
  started_.push_back(
      {std::exchange(waiting_, {}), types_of(gradients), apply_one(start, gradients)});
  waiting_bytes_ = 0;
}

void GradientBuckets::finish() && {
  if (!waiting_.empty()) start_bucket();
  for (int number = 0; number < started_.size(); ++number) {
    const Bucket bucket = std::move(started_[number]);
    const ScopedValue origin(op_context().origin, origin_of(number));
    const Tensors means =
        apply_op(AllReduceWait{{communicator_, number}, bucket.types}, {bucket.values});
    for (size_t i = 0; i < means.size(); ++i) *bucket.places[i] = means[i];
  }
}

}  // namespace tandem
