// Builds a function from ONNX's operators, for a front end that has a graph of its own.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "tandem/compile.h"

namespace tandem {

struct NodeOptions {
  int outputs = 1;
  // An error starts with: node "NAME".
  std::string name;
  // For profiles, such as "layer1.0.conv1".
  std::string layer;
};

// Values go by their numbers. Shapes and types are checked when the function is first called.
class FunctionBuilder {
 public:
  using Attributes =
      std::map<std::string, std::variant<int64_t, double, std::string, std::vector<int64_t>>>;
  // For an optional operand.
  static constexpr int kLeftOut = -1;

  FunctionBuilder();

  // An input of a 16-bit float stays in it, as under mixed precision.
  int input(DType dtype);
  // Adds a last input: an i64 with no axes, from which random operators take their numbers.
  void take_draws();
  // Copies the data, which is row-major.
  int constant(const TensorType& type, const void* data);

  // Takes the operators of docs/models.md, in the newest opset. An input that must be a constant
  // may be an attribute instead. "tandem.Convert" is a Cast whose result stays in 16 bits, and has
  // the `layout` "row_major" or "channels_last" if one is given.
  std::vector<int> call(const std::string& op, const std::vector<int>& inputs,
                        const Attributes& attributes = {}, const NodeOptions& options = {});

  // Batch norm and dropout do as their nodes say. Make it outside any function being compiled.
  Function function(const std::vector<int>& outputs, Device device = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tandem
