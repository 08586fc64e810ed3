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
};
using Operators = std::vector<Operator>;

inline bool has_input(uint32_t set, size_t number) {
  return number < 32 && (set >> number & 1U) != 0;
}

// Null if it is not supported.
const Operator* find_operator(std::string_view name);

// One for each file of this folder.
Operators activation_operators();
Operators arithmetic_operators();
Operators constant_operators();
Operators indexing_operators();
Operators normalization_operators();
Operators product_operators();
Operators reduction_operators();
Operators resize_operators();
Operators shape_operators();
Operators window_operators();

// The reader adds these attributes. On an Identity: no gradient passes.
inline constexpr std::string_view kDetaches = "tandem.detaches";
// On a Gather: that row of the table gets no gradient.
inline constexpr std::string_view kPaddingRow = "tandem.padding_row";
// On a Resize. With corners aligned, ONNX stretches the input over
// its size times the scale, and PyTorch over the whole number of outputs.
inline constexpr std::string_view kAlignsWholeOutput = "tandem.aligns_whole_output";

bool says_training(const Node& batch_norm, int opset);

// Picks entries of an axis, by numbers that are known.
Tensor pick(const Call& call, const Tensor& x, int axis, int64_t count,
            const std::function<int64_t(int64_t)>& entry);

}  // namespace tandem::imported
