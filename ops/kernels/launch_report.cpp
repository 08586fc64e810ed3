#include "ops/defs/traffic.h"
#include "ops/kernels/kernel.h"

namespace tandem {

void report_launch(Observer& observer, const Problem& problem, const PreparedKernel& kernel,
                   const KernelArgs& args, const Origin& origin, std::span<const ValueTag> tags) {
  std::vector<LaunchedOperand> operands;
  operands.reserve(args.inputs.size() + args.outputs.size());
  for (size_t i = 0; i < args.inputs.size(); ++i) {
    operands.push_back({&problem.inputs[i], nullptr, args.inputs[i]});
  }
  for (size_t i = 0; i < args.outputs.size(); ++i) {
    operands.push_back({&problem.outputs[i], &tags[i], args.outputs[i]});
  }
  const Op& op = problem.op;
  observer.launched({.device = problem.device,
                     .op = op.name(),
                     .kind = op.traits().kind,
                     .text = op.text(),
                     .algorithm = kernel.algorithm,
                     .origin = origin,
                     .inputs = std::span(operands).first(args.inputs.size()),
                     .outputs = std::span(operands).last(args.outputs.size()),
                     .flops = op.cost(problem.inputs, problem.outputs).flops,
                     .bytes = bytes_moved(op, problem.inputs, problem.outputs),
                     .workspace_bytes = kernel.workspace_bytes});
}

}  // namespace tandem
