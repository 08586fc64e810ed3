// One node at work: its operands, its attributes and the state of the model around it.
#pragma once

#include <functional>

#include "integration/importers/network.h"
#include "integration/importers/value.h"
#include "ops/core/fault_flag.h"
#include "runtime/error.h"
#include "tandem/ops.h"

namespace tandem::imported {

enum class Purpose : uint8_t {
  // Batch norm and dropout do as their nodes say, and the running statistics stay.
  kAsWritten,
  // They do as their nodes say, and batch norm updates its running statistics.
  kTraining,
  // Batch norm uses its running statistics, and dropout does nothing.
  kEvaluation,
};

struct Surroundings {
  const Network* network = nullptr;
  Purpose purpose = Purpose::kEvaluation;
  Device device;
  bool updates_statistics = false;
  bool fuses_attention = true;
  uint64_t seed = 0;
  // Counts the calls of training. Undefined if the network draws no random numbers.
  Tensor draw;
  std::shared_ptr<FaultFlag> faults;
};

// Its accessors throw InputError for what is missing or of the wrong kind.
class Call {
 public:
  // A call that `is_folded` has only constants for operands, and runs on the CPU.
  Call(const Node& node, int opset, Values inputs, bool is_folded, const Surroundings& surroundings)
      : node_(node),
        opset_(opset),
        inputs_(std::move(inputs)),
        is_folded_(is_folded),
        surroundings_(surroundings) {}

  int opset() const { return opset_; }
  bool is_folded() const { return is_folded_; }
  const Surroundings& surroundings() const { return surroundings_; }
  Device device() const { return is_folded_ ? Device() : surroundings_.device; }
  const Node& node() const { return node_; }
  // Whether anything reads that output.
  bool wants(size_t output) const {
    return output < node_.outputs.size() && node_.outputs[output] != kAbsent;
  }

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t number) const {
    return number < inputs_.size() && inputs_[number].defined();
  }
  const Value& input(size_t number) const;
  const Values& sequence(size_t number) const;
  Tensor operand(size_t number) const { return input(number).on(device()); }
  // For what mixed precision leaves in f32, since its results may be large.
  Tensor wide_operand(size_t number) const;
  // All of them, undefined where they are left out. They are wide if mixed precision could turn a
  // constant among them into an infinity.
  Tensors operands() const;
  // Of a fresh stream of random numbers for this node.
  uint32_t seed(uint64_t stream = 0) const;
  // Of the first input's element type.
  Values result(Tensor tensor) const { return {Value(std::move(tensor), input(0).type())}; }
  Tensor integer_table(Shape shape, const Shape& values) const;
  // In the type in which the first input computes.
  Tensor number_table(Shape shape, const std::vector<double>& values) const;

  // These throw InputError for a constant. Otherwise they make a check for the fault flag.
  void require_indices(const Value& indices, int64_t size) const;
  void require_nonzero(size_t divisor) const;
  // The range includes 0. The error has the offending value between the message's parts.
  void require_within(const Value& integers, int64_t lowest, int64_t highest,
                      const FaultFlag::Message& message) const;

  // Null if the node lacks it.
  const Attribute* attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  float number(std::string_view name, float fallback) const;
  // The first of the choices is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;

  // Later opsets made many attributes into inputs. These take whichever the node has, and the input
  // must be a constant.
  std::optional<Shape> integers(std::string_view name, std::optional<size_t> input = {}) const;
  std::optional<std::vector<float>> numbers(std::string_view name, size_t input) const;
  std::optional<Number> one_number(std::string_view name, size_t input) const;
  // Integers small enough to add and multiply. There must be a fallback or a value.
  Shape sizes(std::string_view name, std::optional<size_t> input,
              std::optional<Shape> fallback = {}) const;

 private:
  Array known_input(size_t number) const;

  const Node& node_;
  int opset_;
  Values inputs_;
  bool is_folded_;
  const Surroundings& surroundings_;
};

// Counts from the front. Throws InputError outside [-rank, rank).
int axis_of(int64_t axis, int rank);
// Likewise, and refuses one that is named twice.
std::vector<int> axes_of(const Shape& axes, int rank);
Shape all_axes(int rank);
void require_shape(std::string_view what, const Value& value, const Shape& wanted);
void require_count(std::string_view what, size_t count, size_t wanted);
// The product of the sizes from `begin` to before `end`.
int64_t elements_of(const Shape& shape, int begin, int end);
inline constexpr int64_t kMostConstantElements = 1 << 28;

// For a table of indices or weights that the importer makes.
void require_small(int64_t count);

}  // namespace tandem::imported
