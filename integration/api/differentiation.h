// A function's forward pass, with a backward pass that comes later.
#pragma once

#include "graph/ir/graph.h"
#include "tandem/compile.h"

namespace tandem {

// Which tensors a call wants the gradients of. It holds none of the call's inputs.
class Differentiation {
 public:
  Differentiation(TensorSpan inputs, TensorSpan sources);
  // For the inputs of these numbers, among so many.
  Differentiation(size_t inputs, std::span<const int> sources);

  // Equal for two calls that one graph serves, for as long as this object lives.
  std::string key() const;

  // A forward pass that is on the tape.
  struct Taped {
    // One for each source. `gradients` has one for each output.
    Tensors pull_back(TensorSpan gradients, bool keeps_tape) const;

    Tensors outputs;
    Tensors sources;
  };
  Taped run_forward(const Function& function, TensorSpan inputs) const;

  // Both passes, with a pause between them. After the outputs come the gradients that exist.
  struct Traced {
    Graph graph;
    // For each output, the type of its gradient, if it takes one.
    std::vector<std::optional<TensorType>> takes;
    // For each source.
    std::vector<bool> gives;
  };
  Traced trace_both(const Function& function, TypeSpan inputs, Device device) const;

 private:
  struct Source {
    // None for a tensor that the function captures.
    int input = kNone;
    Tensor captured;
  };

  std::vector<Source> sources_;
};

// The given gradients of those outputs that take one, in these types, with zeros for the undefined.
Tensors conform_gradients(TensorSpan given, std::span<const std::optional<TensorType>> takes,
                          Device device);

}  // namespace tandem
