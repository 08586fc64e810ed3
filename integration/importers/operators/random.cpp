// Dropout, and the operators that draw random numbers.
#include <numbers>

#include "integration/importers/operators/table.h"
#include "ops/core/apply.h"
#include "ops/defs/draw.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/trigonometry.h"

namespace tandem::imported {
namespace {

Values dropout(const Call& call) {
  const float rate = dropout_rate(call);
  if (rate == 0) {
    if (!call.wants(1)) return {call.input(0)};
    const Tensor ones = full({DType::kF32, call.input(0).shape()}, 1, call.device());
    return {call.input(0), {ones, call.opset() < 10 ? call.input(0).type() : DType::kBool}};
  }
  const auto [kept, mask] = drop_out(call, call.operand(0), rate);
  return {{kept, call.input(0).type()}, {mask, DType::kBool}};
}

// Of the input, which the attributes override.
TensorType drawn_type(const Call& call) {
  const bool has_model = call.has_input(0);
  const DType usual = has_model ? call.input(0).type() : DType::kF32;
  const Shape shape = has_model ? call.input(0).shape() : call.sizes("shape", {});
  count_elements(shape);
  return {type_of_onnx(call.integer("dtype", onnx_number(usual))), shape};
}

Tensor uniform_noise(const Call& call, uint64_t stream = 0) {
  const TensorType type(DType::kF32, drawn_type(call).shape());
  return apply_one(Draw{type, std::nullopt, call.seed(stream)}, {call.surroundings().draw});
}

Values draw_uniform(const Call& call) {
  const float low = call.number("low", 0);
  return {{uniform_noise(call) * (call.number("high", 1) - low) + low, drawn_type(call).dtype()}};
}

// Box and Muller's transform.
Values draw_normal(const Call& call) {
  const Tensor radius = sqrt(log(1 - uniform_noise(call)) * -2);
  const Tensor normal = radius * cos(uniform_noise(call, 1) * (2 * std::numbers::pi_v<float>));
  return {{normal * call.number("scale", 1) + call.number("mean", 0), drawn_type(call).dtype()}};
}

Values draw_bernoulli(const Call& call) {
  const Tensor noise = uniform_noise(call);
  return {{greater(call.operand(0), noise), drawn_type(call).dtype()}};
}

Operator drawing(std::string_view name, Values (*run)(const Call&), uint32_t unread = operands(0)) {
  return {.name = name, .run = run, .unread = unread, .is_random = true};
}

}  // namespace

// Before opset 12 a node does not say whether it is for training, so it drops in any training.
float dropout_rate(const Call& call) {
  const std::vector<float> rate = call.numbers("ratio", 1).value_or(std::vector{0.5F});
  require_count("ratio", rate.size(), 1);
  const bool drops =
      call.opset() < 12 || (call.has_input(2) && call.sizes("training_mode", 2) != Shape{0});
  if (!drops || call.surroundings().purpose == Purpose::kEvaluation || call.is_folded()) return 0;
  if (!(rate[0] >= 0 && rate[0] < 1))
    fail("the ratio is {}, but must be at least 0 and below 1", rate[0]);
  return rate[0];
}

std::pair<Tensor, Tensor> drop_out(const Call& call, const Tensor& x, float rate) {
  const Tensor mask = apply_one(Draw{x.type(), rate, call.seed()}, {call.surroundings().draw});
  return {where(mask, x * (1 / (1 - rate)), scalar_like(0, x)), mask};
}

bool draws(const Node& node, int opset) {
  return find_operator(node.op)->is_random || node.attributes.contains(kAttentionDropout) ||
         (node.op == "Dropout" && (opset < 12 || node.input(2) != kAbsent));
}

Operators random_operators() {
  return {{"Dropout", dropout, operands(1, 2)},   drawing("Bernoulli", draw_bernoulli, 0),
          drawing("RandomNormal", draw_normal),   drawing("RandomNormalLike", draw_normal),
          drawing("RandomUniform", draw_uniform), drawing("RandomUniformLike", draw_uniform)};
}

}  // namespace tandem::imported
