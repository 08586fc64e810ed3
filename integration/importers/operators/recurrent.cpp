// LSTM, GRU and RNN. The steps are unrolled, and one product takes in the inputs of them all.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "runtime/text.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostSteps = 4096;

enum class Cell : uint8_t { kPlain, kGru, kLstm };
enum RecurrentInput : uint8_t {
  kSequence,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kFirstState,
  kFirstCell,
  kPeepholes
};

using Activation = std::function<Tensor(const Tensor&)>;

// For all the directions. Each function that has parameters takes the next of the node's lists.
std::vector<Activation> activations_of(const Call& call, Cell cell, int64_t directions) {
  const std::string usual =
      std::array{"tanh,", "sigmoid,tanh,", "sigmoid,tanh,tanh,"}.at(static_cast<size_t>(cell));
  const Attribute* given = call.attribute("activations");
  const std::string names = given != nullptr  ? lowered(given->text)
                            : directions == 2 ? usual + usual
                                              : usual;
  size_t taken = 0;
  const auto parameter = [&](std::string_view list, float fallback) {
    const Attribute* values = call.attribute(list);
    return values != nullptr && taken < values->numbers.size() ? values->numbers[taken] : fallback;
  };
  const std::map<std::string_view, Tensor (*)(const Tensor&)> plain{
      {"relu", relu}, {"sigmoid", sigmoid}, {"tanh", tanh}};
  std::vector<Activation> functions;
  for (const auto part : std::views::split(names, ',')) {
    const std::string_view name(part.begin(), part.end());
    if (plain.contains(name)) {
      functions.emplace_back(plain.at(name));
    } else if (name == "hardsigmoid") {
      functions.emplace_back([slope = parameter("activation_alpha", 0.2F),
                              middle = parameter("activation_beta", 0.5F)](const Tensor& x) {
        return clamp(x * slope + middle, 0, 1);
      });
      ++taken;
    } else if (!name.empty()) {
      fail("the activation {:?} is not supported: only Sigmoid, Tanh, Relu and HardSigmoid are",
           name);
    }
  }
  require_count("activations", functions.size(), directions * (static_cast<size_t>(cell) + 1));
  return functions;
}

Tensor times_transposed(const Tensor& x, const Tensor& weights) {
  return stacked_product(x, weights, {.transpose_b = true});
}

// One direction of a layer, with its state.
class Direction {
 public:
  Direction(const Call& call, Cell cell, int64_t number, int64_t batch,
            std::span<const Activation> functions)
      : call_(call),
        cell_(cell),
        number_(number),
        size_(call.input(kStateWeights).shape()[2]),
        functions_(functions),
        recurrent_(own(kStateWeights)),
        state_{first(kFirstState, batch), first(kFirstCell, batch)} {
    if (call.has_input(kBiases)) biases_ = unstack(reshape(own(kBiases), {2, -1}));
    if (call.has_input(kPeepholes)) peepholes_ = unstack(reshape(own(kPeepholes), {3, -1}));
  }

  // Gives the outputs as [steps, batch, size].
  Tensor run(const Tensor& sequence, bool is_reversed) {
    Tensor projected = times_transposed(sequence, own(kInputWeights));
    if (!biases_.empty())
      projected = projected + (resets_last() ? biases_[0] : biases_[0] + biases_[1]);
    Tensors steps = unstack(projected);
    const Tensor lengths =
        call_.has_input(kLengths) ? reshape(call_.operand(kLengths), {-1, 1}) : Tensor();
    for (int64_t count = 0; count < std::ssize(steps); ++count) {
      const int64_t time = is_reversed ? std::ssize(steps) - 1 - count : count;
      Tensor& step = steps[time];
      const State old = std::exchange(state_, cell_ == Cell::kLstm  ? lstm(step)
                                              : cell_ == Cell::kGru ? gru(step)
                                                                    : plain(step));
      step = state_.hidden;
      if (lengths.defined()) {
        const Tensor is_inside = greater(lengths, scalar_like(time, lengths));
        step = where(is_inside, step, scalar(0, step));
        state_ = {where(is_inside, state_.hidden, old.hidden),
                  where(is_inside, state_.cell, old.cell)};
      }
      step = reshape(cast(step, scalar_type(step.dtype())), {1, -1, size_});
    }
    return concat(steps, 0);
  }

  // As [1, batch, size].
  Tensor last(bool of_cell) const {
    const Tensor& state = of_cell ? state_.cell : state_.hidden;
    return reshape(cast(state, scalar_type(state.dtype())), {1, -1, size_});
  }

 private:
  struct State {
    Tensor hidden;
    Tensor cell;
  };

  Tensor own(size_t input, int axis = 0) const {
    const Tensor part = slice(call_.operand(input), axis, {number_, 1});
    Shape shape = part.shape();
    shape.erase(shape.begin() + axis);
    return reshape(part, shape);
  }

  Tensor first(size_t input, int64_t batch) const {
    if (call_.has_input(input)) return own(input, call_.flag("layout") ? 1 : 0);
    return full({scalar_type(call_.input(0).type()), {batch, size_}}, 0, call_.device());
  }

  bool resets_last() const { return call_.flag("linear_before_reset"); }
  Tensor gate_of(const Tensor& gates, int64_t number) const {
    return slice(gates, 1, {number * size_, size_});
  }

  Tensor activated(size_t function, const Tensor& x) const {
    const float bound = call_.number("clip", INFINITY);
    return functions_[function](std::isinf(bound) ? x : clamp(x, -bound, bound));
  }

  State plain(const Tensor& input) const {
    return {activated(0, input + times_transposed(state_.hidden, recurrent_)), state_.cell};
  }

  // The gates are update, reset and candidate.
  State gru(const Tensor& input) const {
    const Tensor& hidden = state_.hidden;
    Tensor carried =
        times_transposed(hidden, resets_last() ? recurrent_ : slice(recurrent_, 0, {0, 2 * size_}));
    if (resets_last() && !biases_.empty()) carried = carried + biases_[1];
    const Tensor of_input = slice(input, 1, {0, 2 * size_});
    const Tensor gates = activated(0, of_input + slice(carried, 1, {0, 2 * size_}));
    const Tensor reset = gate_of(gates, 1);
    const Tensor kept =
        resets_last() ? reset * gate_of(carried, 2)
                      : times_transposed(reset * hidden, slice(recurrent_, 0, {2 * size_, size_}));
    const Tensor candidate = activated(1, gate_of(input, 2) + kept);
    const Tensor update = gate_of(gates, 0);
    return {candidate + update * (hidden - candidate), state_.cell};
  }

  // The gates are input, output, forget and candidate.
  State lstm(const Tensor& input) const {
    const Tensor gates = input + times_transposed(state_.hidden, recurrent_);
    const auto opening = [&](int64_t number, const Tensor& cell) {
      const Tensor x = gate_of(gates, number);
      return activated(0, peepholes_.empty() ? x : x + peepholes_[number] * cell);
    };
    const Tensor taken = opening(0, state_.cell);
    const Tensor kept =
        state_.cell * (call_.flag("input_forget") ? 1 - taken : opening(2, state_.cell));
    const Tensor cell = kept + taken * activated(1, gate_of(gates, 3));
    const Tensor shown = opening(1, cell);
    return {shown * functions_[2](cell), cell};
  }

  const Call& call_;
  Cell cell_;
  int64_t number_;
  int64_t size_;
  std::span<const Activation> functions_;
  Tensor recurrent_;
  State state_;
  // Of the input and of the state.
  Tensors biases_;
  Tensors peepholes_;
};

// `x` is [steps, batch, features].
void require_recurrent_shapes(const Call& call, Cell cell, const Shape& x, int64_t directions) {
  if (x[0] > kMostSteps) fail("its sequences have {} steps, and the limit is {}", x[0], kMostSteps);
  require_count("the shape of R", call.input(kStateWeights).shape().size(), 3);
  const int64_t size = call.input(kStateWeights).shape()[2];
  const int64_t rows = size * std::array{1, 3, 4}.at(static_cast<size_t>(cell));
  const auto require = [&](size_t input, std::string_view name, const Shape& shape) {
    if (call.has_input(input)) require_shape(name, call.input(input), shape);
  };
  const Shape state =
      call.flag("layout") ? Shape{x[1], directions, size} : Shape{directions, x[1], size};
  require(kInputWeights, "W", {directions, rows, x[2]});
  require(kStateWeights, "R", {directions, rows, size});
  require(kBiases, "B", {directions, 2 * rows});
  require(kLengths, "sequence_lens", {x[1]});
  require(kFirstState, "initial_h", state);
  require(kFirstCell, "initial_c", state);
  require(kPeepholes, "P", {directions, 3 * size});
  if (call.has_input(kLengths))
    call.require_within(call.input(kLengths), 0, x[0],
                        {"the length ", fmt::format(" is outside the {} steps", x[0])});
}

template <Cell kCell>
Values recur(const Call& call) {
  require_count("the shape of X", call.input(kSequence).shape().size(), 3);
  const bool has_batch_first = call.flag("layout");
  const Tensor x =
      has_batch_first ? transpose(call.operand(kSequence), {1, 0, 2}) : call.operand(kSequence);
  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  require_recurrent_shapes(call, kCell, x.shape(), directions);
  const std::vector<Activation> functions = activations_of(call, kCell, directions);
  const size_t each = functions.size() / directions;

  std::array<Tensors, 3> parts;
  for (int64_t number = 0; number < directions; ++number) {
    Direction direction(call, kCell, number, x.dim(1),
                        std::span(functions).subspan(number * each, each));
    parts[0].push_back(
        reshape(direction.run(x, number == 1 || way == "reverse"), {x.dim(0), 1, x.dim(1), -1}));
    parts[1].push_back(direction.last(/*of_cell=*/false));
    parts[2].push_back(direction.last(/*of_cell=*/true));
  }
  Values results(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!call.wants(i)) continue;
    results[i] = {concat(parts[i], i == 0 ? 1 : 0), call.input(0).type()};
    if (has_batch_first)
      results[i] = results[i].transposed(i == 0 ? std::vector{2, 0, 1, 3} : std::vector{1, 0, 2});
  }
  return results;
}

bool keeps_sequences_apart(const Call& call, size_t input, int axis) {
  const bool has_batch_axis = input == kSequence || input == kFirstState || input == kFirstCell;
  return input == kLengths || (has_batch_axis && axis == (call.flag("layout") ? 0 : 1));
}

Operator recurring(std::string_view name, Values (*run)(const Call&)) {
  return {.name = name,
          .run = run,
          .learned = operands(kInputWeights, kStateWeights, kBiases, kPeepholes),
          .keeps_apart = keeps_sequences_apart,
          .takes_joined_weights = true};
}

}  // namespace

Operators recurrent_operators() {
  return {recurring("GRU", recur<Cell::kGru>), recurring("LSTM", recur<Cell::kLstm>),
          recurring("RNN", recur<Cell::kPlain>)};
}

}  // namespace tandem::imported
