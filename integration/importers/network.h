// A model's portable graph. Its operators are ONNX's, and its shapes may be open.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "integration/importers/array.h"
#include "integration/nn/tensor_role.h"

namespace tandem::imported {

inline constexpr int kLowestOpset = 9;
inline constexpr int kHighestOpset = 25;
inline constexpr int64_t kMostNodes = 1'000'000;

// Counts a network's named values.
using ValueNumber = int32_t;
// For an optional operand that is left out.
inline constexpr ValueNumber kAbsent = -1;

// A single number is a list of one. In a list of texts, a comma follows each.
struct Attribute {
  std::vector<int64_t> integers;
  std::vector<float> numbers;
  std::string text;
  std::optional<Array> array;
};

struct Node {
  ValueNumber input(size_t number) const {
    return number < inputs.size() ? inputs[number] : kAbsent;
  }

  // Such as "Conv". An operator of another domain has that in front.
  std::string op;
  std::string name;
  std::vector<ValueNumber> inputs;
  std::vector<ValueNumber> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  // Such as "layer1.0.conv1", if the file tells which module called it.
  std::string module;
};

struct Dimension {
  // 0 if it is open.
  int64_t size = 0;
  // Open dimensions with one symbol have one size. It may be empty.
  std::string symbol;
};

struct Input {
  ValueNumber value = kAbsent;
  DType type = DType::kF32;
  // Empty if even the rank is open.
  std::optional<std::vector<Dimension>> shape;

  // The rest is worked out by `complete`.
  bool decides_shape = false;
  // The least size of the tables that it picks from, as token numbers do. 0 if there are none.
  int64_t index_limit = 0;
};

struct Weight {
  // Whether a running model holds it on the device. Any other is a constant, and is folded.
  bool is_on_device() const {
    return role == TensorRole::kLearned || role == TensorRole::kStatistic ||
           (is_taken_by_layer && is_float(array.type) && role != TensorRole::kLiteral);
  }

  ValueNumber value = kAbsent;
  Array array;
  // What the file says of it, if anything.
  std::optional<TensorRole> stated;
  // Why it is unstated, if that is not just for want of a statement.
  std::string doubt;
  // The further keys that a tied tensor has in the `state_dict`.
  std::vector<std::string> other_names;
  // The rest is worked out by `complete`.
  TensorRole role = TensorRole::kLiteral;
  // A file of weights that lacks it is for another model.
  bool must_be_stored = false;
  bool decides_shape = false;
  bool is_taken_by_layer = false;
  bool is_filter = false;
};

struct Network {
  ValueNumber add_value(std::string name);
  // Such as `node "conv1" (Conv)`.
  std::string describe(const Node& node) const;
  // Such as `"images" F32[batch,3,224,224]`.
  std::string describe(const Input& input) const;

  // Null for the other values. The pointers last until a weight is added.
  std::vector<Weight*> weights_by_value();
  // Lets go of the model's file, but for its constants. It cannot be saved after that, nor give
  // another model its weights.
  void release_learned_values();

  int opset = kHighestOpset;
  std::vector<std::string> names;
  std::vector<Input> inputs;
  std::vector<Weight> weights;
  std::vector<Node> nodes;
  std::vector<ValueNumber> outputs;
  // Parameters that the exporter has folded into other tensors, so that they cannot be learned.
  std::vector<std::string> lost_parameters;
  // Why it cannot train as its author meant. Empty if nothing is known against that.
  std::string obstacle;
  // By their numbers, if its weights came with any.
  std::vector<std::string> class_names;
};

// Throws InputError if anything refers to a value that has no name.
void require_numbers(const Network& network);

// Throws one InputError that lists every operator which is not supported.
void require_supported(const Network& network);

// Checks that the network is whole, and throws InputError if not. Then sorts its nodes, drops those
// that no output needs, and gives its inputs and weights their roles.
void complete(Network& network);

}  // namespace tandem::imported
