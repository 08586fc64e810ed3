#include "ops/core/updates.h"

#include "ops/core/apply.h"
#include "runtime/scoped_value.h"

namespace tandem {
namespace {

void require_same_shape(std::string_view op, TypeSpan types) {
  for (const TensorType& type : types) {
    if (type.shape() != types[0].shape() || !is_float(type.dtype())) {
      fail("{}: {} must be floating-point tensors of one shape", op, fmt::join(types, ", "));
    }
  }
}

// Takes the rate, the weight, its gradient, its velocity with momentum, and the gradient's factor
// with `unscales`. Gives the new weight and velocity.
struct SgdUpdate {
  static constexpr std::string_view kName = "sgd_update";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  float momentum = 0;
  float weight_decay = 0;
  bool unscales = false;
  bool nesterov = false;

  static void fields(auto& self, auto&& visit) {
    visit("momentum", self.momentum);
    visit("weight_decay", self.weight_decay);
    if (self.unscales) visit("unscales", self.unscales);
    if (self.nesterov) visit("nesterov", self.nesterov);
  }
  Types infer(TypeSpan in) const {
    if (in[0] != TensorType()) fail("{}: the rate is {}, but must be an f32 scalar", kName, in[0]);
    if (unscales) in = in.first(in.size() - 1);
    require_same_shape(kName, in.subspan(1));
    return in.size() > 3 ? Types{in[1], in[3]} : Types{in[1]};
  }
  Scalars compute(ScalarBuilder&, const Scalars& in) const {
    if (!unscales) return step(in);
    Scalars unscaled(in.begin(), in.end() - 1);
    unscaled[2] = in[2] * in.back();
    Scalars next = step(unscaled);
    const Scalar skips = is_zero(in.back());
    for (size_t i = 0; i < next.size(); ++i) next[i] = select(skips, in[i == 0 ? 1 : 3], next[i]);
    return next;
  }
  Scalars step(const Scalars& in) const {
    const Scalar gradient = weight_decay != 0 ? in[2] + in[1] * weight_decay : in[2];
    if (in.size() == 3) return {in[1] - in[0] * gradient};
    const Scalar velocity = in[3] * momentum + gradient;
    return {in[1] - in[0] * (nesterov ? gradient + velocity * momentum : velocity), velocity};
  }
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = 6 * in[1].elements()}; }
};

// Takes the running mean and variance, then the batch's.
struct RunningStatistics {
  static constexpr std::string_view kName = "running_statistics";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  float momentum = 0;
  // count / (count - 1).
  float unbias = 1;

  static void fields(auto& self, auto&& visit) {
    visit("momentum", self.momentum);
    visit("unbias", self.unbias);
  }
  Types infer(TypeSpan in) const {
    require_same_shape(kName, in);
    return {in[0], in[1]};
  }
  Scalars compute(ScalarBuilder&, const Scalars& in) const {
    const auto blend = [&](Scalar old, Scalar batch) {
      const Scalar kept = old * (1 - momentum);
      return kept + batch * momentum;
    };
    return {blend(in[0], in[2]), blend(in[1], in[3] * unbias)};
  }
};

}  // namespace

void sgd_update(Tensor& weight, Tensor& velocity, const Tensor& gradient, const Tensor& rate,
                float momentum, float weight_decay, const Tensor& unscale, bool nesterov) {
  const NoGrad no_grad;
  const ScopedValue phase(op_context().origin.phase, Phase::kUpdate);
  Tensors inputs{rate, weight, gradient};
  if (velocity.defined()) inputs.push_back(velocity);
  if (unscale.defined()) inputs.push_back(unscale);
  const Tensors updated =
      apply_op(SgdUpdate{momentum, weight_decay, unscale.defined(), nesterov}, std::move(inputs));
  weight.assign(updated[0]);
  if (velocity.defined()) velocity.assign(updated[1]);
}

std::optional<float> momentum_of_statistics(const Op& op) {
  const auto* update = op.get_if<RunningStatistics>();
  return update != nullptr ? std::optional(update->momentum) : std::nullopt;
}

void update_running_statistics(Tensor& mean, Tensor& variance, const BatchNormResult& batch,
                               float momentum) {
  const NoGrad no_grad;
  const int64_t count = batch.output.type().elements() / batch.output.dim(1);
  const auto unbias =
      static_cast<float>(static_cast<double>(count) / static_cast<double>(count - 1));
  const Tensors updated =
      apply_op(RunningStatistics{momentum, unbias}, {mean, variance, batch.mean, batch.variance});
  mean.assign(updated[0]);
  variance.assign(updated[1]);
}

}  // namespace tandem
