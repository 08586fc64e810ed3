#include "ops/eager.h"

#include <optional>

#include "ops/core/apply.h"
#include "ops/core/storage.h"

namespace tandem {
namespace {

// A scalar operand that changes on every step makes a new problem each time.
constexpr size_t kMostKernels = 8192;

std::vector<ValueTag> output_tags(const ValueTag& tag, size_t count) {
  std::vector<ValueTag> tags(count, tag);
  for (int i = 0; i < count; ++i) tags[i].output = i;
  return tags;
}

}  // namespace

const PreparedKernel& EagerExecutor::prepare(const Problem& problem, const std::string& layer) {
  std::string key = fmt::format("{} {} {}", problem.device.name(), problem.threads,
                                chooser_.key_of(problem, layer));
  if (const auto known = kernels_.find(key); known != kernels_.end()) return known->second;
  if (kernels_.size() >= kMostKernels) kernels_.clear();

  int64_t room = problem.device.backend().allocator().available_bytes();
  for (const Types* types : {&problem.inputs, &problem.outputs}) {
    for (const TensorType& type : *types) room -= type.bytes();
  }
  const Candidate choice = chooser_.choose(problem, layer, std::max<int64_t>(room, 0));
  return kernels_.emplace(std::move(key), PreparedKernel(choice)).first->second;
}

Tensors EagerExecutor::run(const Op& op, TensorSpan inputs, TypeSpan output_types, Device device,
                           const ValueTag& tag) {
  if (op.traits().kind == OpKind::kView) {
    return {make_tensor({output_types[0], device, dense_values(inputs[0])})};
  }
  std::vector<const void*> input_pointers;
  std::vector<std::shared_ptr<Buffer>> values;
  for (const Tensor& input : inputs)
    input_pointers.push_back(values.emplace_back(dense_values(input))->data());
  Tensors outputs;
  std::vector<void*> output_pointers;
  for (const TensorType& type : output_types) {
    const auto number = static_cast<int>(outputs.size());
    outputs.push_back(allocate_tensor(type, device, result_label(tag.origin, op.name(), number)));
    output_pointers.push_back(buffer_of(outputs.back())->data());
  }
  if (device.backend().is_absent()) return outputs;

  const Problem problem{op, types_of(inputs), {output_types.begin(), output_types.end()}, device};
  const PreparedKernel& prepared = prepare(problem, tag.origin.layer);
  std::optional<Buffer> workspace;
  if (prepared.workspace_bytes > 0) {
    workspace.emplace(device, prepared.workspace_bytes, workspace_label(tag.origin, op.name()));
  }
  const KernelArgs args{input_pointers, output_pointers, workspace ? workspace->data() : nullptr,
                        device.backend().stream()};
  {
    const LaunchScope scope(tag.origin);
    prepared.kernel->run(args);
  }
  ++launches_;
  if (Observer* observer = current_observer()) {
    report_launch(*observer, problem, prepared, args, tag.origin, output_tags(tag, outputs.size()));
  }
  return outputs;
}

EagerExecutor& current_executor() {
  thread_local KernelChooser chooser;
  thread_local EagerExecutor fallback(chooser);
  EagerExecutor* chosen = op_context().executor;
  return chosen != nullptr ? *chosen : fallback;
}

}  // namespace tandem
