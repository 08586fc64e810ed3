#include "ops/cpu/conv/finisher.h"

#include "runtime/elements.h"

namespace tandem::conv {
namespace {

using simd::Finish;
using enum Finish::Action;
using Elements = Finish::Elements;

struct Link {
  Finish::Step step;
  int input = Contraction::kAbsent;
};

std::optional<Elements> elements_of(const Access& access) {
  if (access.is_packed || access.coding) return std::nullopt;
  if (access.dtype == DType::kF32) return Elements::kF32;
  return access.dtype == DType::kBF16 ? std::optional(Elements::kBF16) : std::nullopt;
}

// Follows a program back from its store to its inner operand.
class ChainReader {
 public:
  explicit ChainReader(const LoopProgram& program) : program_(program) {}

  // The last step comes first.
  std::optional<std::vector<Link>> read(int value) {
    for (std::optional<int> at = value; at; at = step_back(*at)) {
      const Instruction& instruction = program_.body[*at];
      if (instruction.type != DType::kF32) break;
      if (instruction.fn == ScalarFn::kLoad &&
          program_.loads[instruction.args[0]].operand == Contraction::kInner)
        return links_;
    }
    return std::nullopt;
  }

 private:
  // Notes the step that makes a value, and gives the value that it starts from.
  std::optional<int> step_back(int value) {
    const auto [a, b, c] = program_.body[value].args;
    switch (program_.body[value].fn) {
      case ScalarFn::kRoundToBF16:
        links_.push_back({{kRoundToBF16}});
        return a;
      case ScalarFn::kAdd:
        if (take_operand(b, kAddRow)) return a;
        return take_operand(a, kAddRow) ? std::optional(b) : std::nullopt;
      case ScalarFn::kMul:
        if (take_operand(b, kMultiplyByRow)) return a;
        return take_operand(a, kMultiplyByRow) ? std::optional(b) : std::nullopt;
      case ScalarFn::kSub:
        return take_operand(b, kSubtractRow) ? std::optional(a) : std::nullopt;
      case ScalarFn::kMax:
        return take_bound(b, kRaiseToBound) ? std::optional(a) : std::nullopt;
      case ScalarFn::kSelect:
        if (is_greater(a, b, c) && take_bound(b, kRaiseToBound)) return c;
        return is_greater(a, c, b) && take_bound(b, kLowerToBound) ? std::optional(c)
                                                                   : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  bool is_greater(int condition, int left, int right) const {
    const Instruction& test = program_.body[condition];
    return test.fn == ScalarFn::kGreater && test.args[0] == left && test.args[1] == right;
  }

  bool take_bound(int value, Finish::Action action) {
    const Instruction& bound = program_.body[value];
    if (bound.fn != ScalarFn::kConstant || std::isnan(bound.constant.as<float>())) return false;
    links_.push_back({{.action = action, .bound = bound.constant.as<float>()}});
    return true;
  }

  bool take_operand(int value, Finish::Action action) {
    const bool is_rounded = program_.body[value].fn == ScalarFn::kRoundToBF16;
    const Instruction& load = program_.body[is_rounded ? program_.body[value].args[0] : value];
    if (load.fn != ScalarFn::kLoad) return false;
    const Access& access = program_.loads[load.args[0]];
    std::optional<Elements> elements = elements_of(access);
    if (!elements || access.operand == Contraction::kInner) return false;
    if (access.strides == Shape{0, 1}) {
      if (is_rounded && elements == Elements::kF32) elements = Elements::kF32AsBF16;
    } else if (access.strides == Shape{program_.extents[1], 1} && action == kAddRow &&
               !is_rounded) {
      action = kAddImage;
    } else {
      return false;
    }
    links_.push_back({{action, *elements}, access.operand});
    return true;
  }

  const LoopProgram& program_;
  std::vector<Link> links_;
};

// A store to bf16 rounds, and it is all one whether that comes before or after such a bound.
void drop_last_roundings(std::vector<Link>& backwards) {
  const auto end = std::ranges::find_if_not(backwards, [](const Link& link) {
    const float bound = link.step.bound;
    return link.input == Contraction::kAbsent && static_cast<float>(BFloat16(bound)) == bound;
  });
  const auto rounds = [](const Link& link) { return link.step.action == kRoundToBF16; };
  backwards.erase(std::remove_if(backwards.begin(), end, rounds), end);
}

}  // namespace

std::optional<Finisher> Finisher::of(const Job& job) {
  const LoopProgram& program = *job.op.epilogue;
  const int64_t channels = job.target.chunks.channels;
  if (program.stores.size() != 1 || !program.reductions.empty() ||
      channels % Finish::kMultiple != 0) {
    return std::nullopt;
  }
  const auto& [target, value] = program.stores[0];
  const std::optional<Elements> stored = elements_of(target);
  std::optional<std::vector<Link>> links = ChainReader(program).read(value);
  if (!links || !stored || target.strides != Shape{channels, 1}) return std::nullopt;

  if (job.geometry.weight.dtype() == DType::kBF16) links->push_back({{kRoundToBF16}});
  if (const std::optional<Bias> bias = job.bias())
    links->push_back({{kAddRow, *elements_of({.dtype = bias->dtype})}, bias->input});
  if (stored == Elements::kBF16) drop_last_roundings(*links);
  const auto needs_bf16 = [](const Link& link) {
    return link.step.action == kRoundToBF16 || link.step.elements != Elements::kF32;
  };
  if (links->size() > Finish::kMostSteps ||
      (!simd::rounds_in_registers() &&
       (stored == Elements::kBF16 || std::ranges::any_of(*links, needs_bf16)))) {
    return std::nullopt;
  }

  Finisher finisher;
  finisher.finish_ = {.target_elements = *stored, .pixel_step = channels};
  finisher.output_ = target.operand;
  for (auto link = links->rbegin(); link != links->rend(); ++link) {
    finisher.inputs_.at(finisher.finish_.count) = link->input;
    finisher.finish_.steps.at(finisher.finish_.count++) = link->step;
  }
  return finisher;
}

Finish Finisher::bound_to(const KernelArgs& args) const {
  Finish finish = finish_;
  for (int i = 0; i < finish.count; ++i) {
    if (inputs_[i] != Contraction::kAbsent) finish.steps[i].operand = args.inputs[inputs_[i]];
  }
  finish.target = args.outputs[output_];
  return finish;
}

}  // namespace tandem::conv
