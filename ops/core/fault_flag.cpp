#include "ops/core/fault_flag.h"

#include "ops/core/apply.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

Scalar integer(ScalarBuilder& builder, int64_t value) {
  return builder.constant({DType::kI64, value});
}

// Gives each value outside the range plus 2^63, and the others the least i64. So the maximum is the
// least i64 only if all are inside.
struct MarkOutside {
  static constexpr std::string_view kName = "mark_outside";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  int64_t lowest = 0;
  int64_t highest = 0;

  static void fields(auto& self, auto&& visit) {
    visit("lowest", self.lowest);
    visit("highest", self.highest);
  }
  Types infer(TypeSpan in) const { return {in[0].with(DType::kI64)}; }
  Scalars compute(ScalarBuilder& b, const Scalars& in) const {
    const Scalar value = in[0].to(DType::kI64);
    const Scalar is_outside = (integer(b, lowest) > value) | (value > integer(b, highest));
    return {select(is_outside, value, integer(b, 0)) + integer(b, INT64_MIN)};
  }
};

// Takes the flag's two parts and the maximum of the marks, and gives the two parts.
struct RaiseFlag {
  static constexpr std::string_view kName = "raise_flag";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  int64_t check = 0;

  static void fields(auto& self, auto&& visit) { visit("check", self.check); }
  Types infer(TypeSpan in) const { return {in[0], in[1]}; }
  Scalars compute(ScalarBuilder& b, const Scalars& in) const {
    const Scalar value = in[2] + integer(b, INT64_MIN);
    const Scalar is_first = is_zero(in[0]) & (!is_zero(value));
    return {select(is_first, integer(b, check), in[0]), select(is_first, value, in[1])};
  }
};

Tensor zero_on(Device device) { return full({DType::kI64, {}}, 0, device); }

int64_t read(const Tensor& scalar) {
  int64_t value = 0;
  scalar.to_memory(&value);
  return value;
}

}  // namespace

FaultFlag::FaultFlag(Device device) : failed_(zero_on(device)), value_(zero_on(device)) {}

void FaultFlag::require_within(const Tensor& integers, int64_t lowest, int64_t highest,
                               const Message& message) {
  const int64_t check = checks_.try_emplace(message, std::ssize(checks_) + 1).first->second;
  const Tensor marks = reshape(apply_one(MarkOutside{lowest, highest}, {integers}), {-1});
  const Tensors next = apply_op(RaiseFlag{check}, {failed_, value_, max(marks, {0})});
  failed_.assign(next[0]);
  value_.assign(next[1]);
}

void FaultFlag::throw_if_raised() {
  const int64_t failed = checks_.empty() ? 0 : read(failed_);
  for (const auto& [message, check] : checks_) {
    if (check != failed) continue;
    const auto& [before, after] = message;
    failed_.assign(zero_on(failed_.device()));
    fail("{}{}{}", before, after.empty() ? "" : fmt::to_string(read(value_)), after);
  }
}

}  // namespace tandem
