// ONNX's operators, each as a function that calls Tandem's ops.
#pragma once

#include "integration/importers/operators/call.h"
#include "ops/core/op.h"

namespace tandem::imported {

struct Operator {
  std::string_view name;
  // May leave out outputs that the call does not want.
  Values (*run)(const Call&);
  // Sets of inputs: those that must be constants, those where a weight is a learned one, and
  // running statistics.
  uint32_t deciding = 0;
  uint32_t learned = 0;
  uint32_t statistics = 0;
  // Its result holds elements of its first input, and no others.
  bool keeps_values = false;
  // The inputs of which it reads only the shape or the type.
  uint32_t unread = 0;
  // It treats all places along an axis alike, or else loses that axis. So if an operand's samples
  // lie along one axis and a result's do too, no sample has reached another.
  bool is_shown_apart_by_shapes = false;
  // Otherwise: whether the places along that axis of that input stay apart.
  bool (*keeps_apart)(const Call&, size_t input, int axis) = nullptr;
  // It draws anew in each step, so it is never computed beforehand.
  bool is_random = false;
  // Exporters put its weights together from the pieces of several parameters.
  bool takes_joined_weights = false;
};
using Operators = std::vector<Operator>;

inline bool has_input(uint32_t set, size_t number) {
  return number < 32 && (set >> number & 1U) != 0;
}

inline bool along_first_axis(const Call&, size_t input, int axis) {
  return input == 0 && axis == 0;
}
// For an operator that works along its attribute "axis" alone.
template <int64_t kDefaultAxis>
bool beside_own_axis(const Call& call, size_t input, int axis) {
  return input == 0 && axis != axis_of(call.integer("axis", kDefaultAxis), call.input(0).rank());
}

// Null if it is not supported.
const Operator* find_operator(std::string_view name);

// One for each file of this folder.
Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators choice_operators();
Operators constant_operators();
Operators convolution_operators();
Operators einsum_operators();
Operators grid_operators();
Operators indexing_operators();
Operators loss_operators();
Operators normalization_operators();
Operators picking_operators();
Operators pooling_operators();
Operators product_operators();
Operators random_operators();
Operators ranking_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators shape_operators();

// The reader makes these operators. An If becomes the nodes of both its branches, which read what
// is outside through a gate: a value and the condition. Its attribute says which condition opens
// it, and whatever reads a closed gate is skipped.
inline constexpr std::string_view kGate = "tandem.Gate";
inline constexpr std::string_view kGateSide = "opens_if";
// Takes the condition, the results of the branch for true, and those of the other.
inline constexpr std::string_view kMerge = "tandem.If";
// Gives its first input, or in inference its second.
inline constexpr std::string_view kInTraining = "tandem.InTraining";

// A Cast that leaves its result in 16 bits, and in the layout that an attribute names.
inline constexpr std::string_view kConvert = "tandem.Convert";

// The reader adds these attributes. On an Identity: no gradient passes.
inline constexpr std::string_view kDetaches = "tandem.detaches";
// On a Gather: that row of the table gets no gradient.
inline constexpr std::string_view kPaddingRow = "tandem.padding_row";
// On a Resize. With corners aligned, ONNX stretches the input over
// its size times the scale, and PyTorch over the whole number of outputs.
inline constexpr std::string_view kAlignsWholeOutput = "tandem.aligns_whole_output";

// On an Attention: the share of its weights that it drops.
inline constexpr std::string_view kAttentionDropout = "tandem.dropout";

// On an Identity: the operator that stood here, until the loss took over its work.
inline constexpr std::string_view kLeftOut = "tandem.left_out";

// Why an operator can never be supported, or nothing.
std::string_view obstacle_to(std::string_view op);
bool draws(const Node& node, int opset);
// Of a Dropout node. It is 0 where that drops nothing.
float dropout_rate(const Call& call);
// Gives the result and the mask.
std::pair<Tensor, Tensor> drop_out(const Call& call, const Tensor& x, float rate);
bool says_training(const Node& batch_norm, int opset);

// Counts along one axis of a tensor of that rank, in steps.
Tensor counter(const Call& call, int rank, int axis, int64_t size, int64_t step = 1);
// Picks entries of an axis, by numbers that are known.
Tensor pick(const Call& call, const Tensor& x, int axis, int64_t count,
            const std::function<int64_t(int64_t)>& entry);

}  // namespace tandem::imported
