#include "ops/defs/chain.h"

#include <algorithm>

namespace tandem {

bool Chain::can_link(const Contraction& op) {
  if (op.conv.get_if<Conv>() == nullptr || !op.is_packed || op.outputs.size() != 1) return false;
  const ConvOptions& options = op.conv.get<Conv>().options;
  const LoopProgram& prologue = op.prologues[0];
  const LoopProgram& epilogue = *op.epilogue;
  const auto is_plain = [](const Access& access) { return !access.is_packed && !access.coding; };
  // A band gets one address for each input, and starts at other pixels in source and target.
  const auto is_image_of_both = [&](const Access& load) {
    return load.strides[0] != 0 &&
           std::ranges::count(epilogue.loads, load.operand, &Access::operand) > 0;
  };
  const int64_t reach = (op.conv_inputs[1].dim(2) - 1) * options.dilation[0];
  return std::max(options.padding[0], options.padding[2]) <= reach && epilogue.stores.size() == 1 &&
         epilogue.reductions.empty() && is_plain(epilogue.stores[0].access) &&
         epilogue.stores[0].access.strides[0] != 0 &&
         std::ranges::all_of(prologue.loads, is_plain) &&
         std::ranges::all_of(epilogue.loads, is_plain) &&
         std::ranges::none_of(prologue.loads, is_image_of_both);
}

Types Chain::infer(TypeSpan in) const {
  Types result;
  for (const auto& [op, inputs] : links) {
    Types types;
    for (const int input : inputs) types.push_back(input == kPrevious ? result.at(0) : in[input]);
    result = op.infer(types);
  }
  return result;
}

Cost Chain::cost(TypeSpan, TypeSpan) const {
  Cost total;
  for (const Link& link : links) total.flops += link.op.cost({}, {}).flops;
  return total;
}

}  // namespace tandem
