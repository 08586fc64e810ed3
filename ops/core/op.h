// An op is a struct of attributes with its rules, and holds no device code:
//
//   kName, kTraits     or name() and traits(), where they depend on the attributes
//   fields             visits the attributes, if there are any
//   infer              the output types; throws InputError on bad inputs
//   vjp                the inputs' gradients, written with ops; absent if there are none
//   cost               FLOPs; by default, one for each output element
//   compute            for a map: its outputs at one point, from its inputs there
//   reducer            for a reduction: which one
//   program            for a fused op: its loop
//   decompose          the same results from maps and reductions, for the JIT to fuse
#pragma once

#include <fmt/ranges.h>

#include <memory>
#include <span>
#include <string>

#include "ops/loops/program.h"
#include "runtime/error.h"
#include "runtime/types.h"
#include "tandem/tensor.h"

namespace tandem {

using Types = std::vector<TensorType>;
using TypeSpan = std::span<const TensorType>;

enum class OpKind : uint8_t {
  // Needs a kernel of its own.
  kOpaque,
  // Its output is its input's memory, under another type.
  kView,
  // Its outputs have one shape, to which its inputs broadcast.
  kMap,
  // One input, and one output with the reduced axes kept at size 1.
  kReduce,
  kFused,
};

// A set of input or output numbers.
constexpr uint32_t operands(auto... numbers) { return (0U | ... | (1U << numbers)); }

struct OpTraits {
  OpKind kind = OpKind::kOpaque;
  // Under Autocast, its inputs are cast first.
  bool autocasts = false;
  // Fast-run times its candidates.
  bool is_tuned = false;
  // Other processes or the caller take part, so it runs exactly once and keeps its order among its
  // kind.
  bool is_collective = false;
  // A map that is better stored than computed twice.
  bool is_expensive = false;
  // What the tape keeps for `vjp`.
  uint32_t saved_inputs = 0;
  uint32_t saved_outputs = 0;
};

// What `vjp` may know of the call.
struct Saved {
  Types input_types;
  // Those that the traits do not name are undefined.
  Tensors inputs;
  Tensors outputs;
  // Whether each input's gradient is wanted.
  std::vector<bool> needs;
};

struct Cost {
  int64_t flops = 0;
};

// Holds any op, by an immutable shared value.
class Op {
 public:
  template <class T>
    requires requires(const T& op, TypeSpan in) { op.infer(in); }
  Op(T op) : self_(std::make_shared<const Model<T>>(std::move(op))) {}

  std::string_view name() const { return self_->name; }
  // The name and attributes. Two ops with the same text are the same op.
  const std::string& text() const { return self_->text; }
  const OpTraits& traits() const { return self_->traits; }
  bool is_loop() const { return traits().kind >= OpKind::kMap; }

  Types infer(TypeSpan in) const { return self_->infer(in); }
  Cost cost(TypeSpan in, TypeSpan out) const { return self_->cost(in, out); }
  bool has_vjp() const { return self_->has_vjp; }
  // A gradient may be undefined, for zero. It may also be left in the output's shape and type:
  // the tape sums and converts it to the input's.
  Tensors vjp(const Saved& saved, TensorSpan dy) const { return self_->vjp(saved, dy); }
  bool has_decomposition() const { return self_->has_decomposition; }
  Tensors decompose(TensorSpan in) const { return self_->decompose(in); }

  // For a map. The results are converted to the output types.
  Scalars compute(ScalarBuilder& builder, const Scalars& in, TypeSpan out) const;
  Reducer reducer() const { return self_->reducer(); }
  // For any op that `is_loop`.
  LoopProgram program(TypeSpan in, TypeSpan out) const;

  // Null if it is another op.
  template <class T>
  const T* get_if() const {
    const auto* model = dynamic_cast<const Model<T>*>(self_.get());
    return model != nullptr ? &model->op : nullptr;
  }
  template <class T>
  const T& get() const {
    TANDEM_CHECK(get_if<T>() != nullptr);
    return *get_if<T>();
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual Types infer(TypeSpan in) const = 0;
    virtual Cost cost(TypeSpan in, TypeSpan out) const = 0;
    virtual Tensors vjp(const Saved& saved, TensorSpan dy) const = 0;
    virtual Tensors decompose(TensorSpan in) const = 0;
    virtual Scalars compute(ScalarBuilder& builder, const Scalars& in) const = 0;
    virtual Reducer reducer() const = 0;
    virtual LoopProgram program() const = 0;
    [[noreturn]] void lacks(std::string_view rule) const;

    std::string_view name;
    std::string text;
    OpTraits traits;
    bool has_vjp = false;
    bool has_decomposition = false;
  };

  template <class T>
  struct Model final : Concept {
    explicit Model(T value) : op(std::move(value)) {
      if constexpr (requires { T::kName; }) name = T::kName;
      if constexpr (requires { op.name(); }) name = op.name();
      if constexpr (requires { T::kTraits; }) traits = T::kTraits;
      if constexpr (requires { op.traits(); }) traits = op.traits();
      has_vjp = requires { &T::vjp; };
      has_decomposition = requires { &T::decompose; };
      text = name;
      const auto append = [&](std::string_view field, const auto& attribute) {
        text += fmt::format(" {}={}", field, attribute);
      };
      if constexpr (requires { T::fields(op, append); }) T::fields(op, append);
    }
    Types infer(TypeSpan in) const override { return op.infer(in); }
    Cost cost(TypeSpan in, TypeSpan out) const override {
      if constexpr (requires { &T::cost; }) return op.cost(in, out);
      return {.flops = out[0].elements()};
    }
    Tensors vjp(const Saved& saved, TensorSpan dy) const override {
      if constexpr (requires { &T::vjp; }) return op.vjp(saved, dy);
      lacks("vjp");
    }
    Tensors decompose(TensorSpan in) const override {
      if constexpr (requires { &T::decompose; }) return op.decompose(in);
      lacks("decompose");
    }
    Scalars compute(ScalarBuilder& builder, const Scalars& in) const override {
      if constexpr (requires { &T::compute; }) return op.compute(builder, in);
      lacks("compute");
    }
    Reducer reducer() const override {
      if constexpr (requires { op.reducer; }) return op.reducer;
      lacks("reducer");
    }
    LoopProgram program() const override {
      if constexpr (requires { op.program; }) return op.program;
      lacks("program");
    }

    T op;
  };

  std::shared_ptr<const Concept> self_;
};

// The shape that a map or a reduction runs over.
inline const Shape& index_space(const Op& op, TypeSpan in, TypeSpan out) {
  return (op.traits().kind == OpKind::kReduce ? in[0] : out[0]).shape();
}

}  // namespace tandem
