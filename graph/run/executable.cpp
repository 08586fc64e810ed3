#include "graph/run/executable.h"

#include <atomic>

#include "graph/memory/arena_announcer.h"
#include "graph/memory/census.h"
#include "ops/core/tensor_impl.h"
#include "runtime/scoped_value.h"
#include "runtime/valgrind.h"

namespace tandem {

namespace {

// Only an executable writes to a buffer that holds values already. This counts the runs that did.
std::atomic<int64_t> updating_runs = 0;

}  // namespace

Problem problem_of(const Graph& graph, const Node& node) {
  return {node.op, graph.types(node.inputs), graph.types(node.outputs), graph.device};
}

Executable::Executable(Graph graph, std::vector<PreparedKernel> kernels, MemoryPlan plan)
    : graph_(std::move(graph)),
      kernels_(std::move(kernels)),
      plan_(std::move(plan)),
      arena_(Arena::of(graph_.device)),
      outputs_(graph_.outputs.size()),
      updates_(graph_.has_updates()) {
  for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
    const Node& node = graph_.nodes[id];
    if (node.is_view()) continue;
    launches_.push_back({id, places_.size()});
    for (const ValueId input : node.inputs) places_.push_back(plan_.places[input]);
    for (const ValueId output : node.outputs) places_.push_back(plan_.places[output]);
  }
  pointers_.resize(places_.size());
  if (graph_.device.backend().stream().can_capture()) replayer_.emplace(graph_.device, operands());
}

std::vector<Replayer::Operand> Executable::operands() const {
  std::vector<Replayer::Operand> all{{}};
  for (const ValueId input : graph_.inputs)
    all.push_back({graph_.type(input).bytes(), true, false});
  for (const auto& [tensor, value, update] : graph_.captures) {
    all.push_back({graph_.type(value).bytes(), true, update != kNone});
  }
  for (const ValueId output : graph_.outputs)
    all.push_back({graph_.type(output).bytes(), false, true});
  return all;
}

void Executable::set_prelude(Executable prelude) {
  prelude.updates_ = false;
  plan_.arena_bytes = std::max(plan_.arena_bytes, prelude.plan_.arena_bytes);
  prelude_buffers_.resize(prelude.graph_.captures.size());
  prelude_ = std::make_unique<Executable>(std::move(prelude));
}

void Executable::refresh_prelude() {
  const std::vector<Capture>& captures = prelude_->graph_.captures;
  const auto is_same = [](const Capture& capture, const std::weak_ptr<Buffer>& seen) {
    return seen.lock() == buffer_of(capture.tensor);
  };
  const int64_t updates = updating_runs;
  if (updates == prelude_updates_ && std::ranges::equal(captures, prelude_buffers_, is_same))
    return;
  // It is no part of a step, which a profile takes to be the same each time.
  const ScopedValue unobserved(current_observer(), nullptr);
  prelude_->run({});
  for (size_t i = 0; i < captures.size(); ++i) prelude_buffers_[i] = buffer_of(captures[i].tensor);
  prelude_updates_ = updates;
}

void Executable::bind(TensorSpan inputs) {
  bases_.assign(1, arena_->reserve(plan_.arena_bytes));
  // Holding the inputs makes one that is also an updated capture count as shared.
  inputs_.clear();
  for (const Tensor& input : inputs) inputs_.push_back(buffer_of(input));
  for (const auto& [tensor, value, update] : graph_.captures) {
    std::shared_ptr<Buffer>& buffer = tensor.impl()->buffer;
    if (update == kNone || buffer.use_count() == 1) continue;
    auto own = std::make_shared<Buffer>(graph_.device, buffer->bytes(), buffer->label());
    graph_.device.backend().stream().copy(own->data(), buffer->data(), buffer->bytes());
    buffer = std::move(own);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].use_count() == 1) continue;
    const ValueId output = graph_.outputs[i];
    outputs_[i] = std::make_shared<Buffer>(graph_.device, graph_.type(output).bytes(),
                                           label_of(graph_, output));
  }

  for (const auto& input : inputs_) bases_.push_back(input->data());
  for (const Capture& capture : graph_.captures)
    bases_.push_back(buffer_of(capture.tensor)->data());
  for (const auto& output : outputs_) bases_.push_back(output->data());
}

void Executable::launch_all(Stream& stream, Replayer::Addresses bases) {
  std::byte* arena = bases[0];
  const auto address = [&](const Place& place) {
    if (place.area == Place::Area::kArena) return arena + place.index;
    if (place.area == Place::Area::kInput) return bases[1 + place.index];
    if (place.area == Place::Area::kOutput) return bases.last(outputs_.size())[place.index];
    return bases[1 + inputs_.size() + place.index];
  };
  for (size_t i = 0; i < places_.size(); ++i) pointers_[i] = address(places_[i]);

  Observer* observer = current_observer();
  if (observer != nullptr) {
    if (!lives_) lives_ = arena_lives(graph_, plan_);
    observer->entering_arena(*lives_);
  }
  std::optional<ArenaAnnouncer> announcer;
  if (valgrind::is_running() && target_of(graph_.device).uses_host_memory)
    announcer.emplace(plan_, arena);
  for (const KernelLaunch& launch : launches_) {
    const Node& node = graph_.nodes[launch.node];
    void* const* pointers = &pointers_[launch.first_pointer];
    const KernelArgs args{{pointers, node.inputs.size()},
                          {pointers + node.inputs.size(), node.outputs.size()},
                          arena + plan_.workspace_offsets[launch.node],
                          stream};
    if (announcer) announcer->before(launch.node);
    {
      const LaunchScope scope(node.origin);
      kernels_[launch.node].kernel->run(args);
    }
    if (observer != nullptr) notify(*observer, launch.node, args);
  }
}

Tensors Executable::run(TensorSpan inputs) {
  if (graph_.device.backend().is_absent()) {
    fail("{} is a target to compile for, and cannot run a step", graph_.device.name());
  }
  if (prelude_) refresh_prelude();
  if (ledger_) ledger_->start_step();
  const std::unique_lock lock = arena_->lock();
  if (updates_) ++updating_runs;
  bind(inputs);
  // An observer has to see each launch.
  if (replayer_ && current_observer() == nullptr) {
    replayer_->run(
        bases_, [this](Stream& stream, Replayer::Addresses bases) { launch_all(stream, bases); });
  } else {
    launch_all(graph_.device.backend().stream(), bases_);
  }
  inputs_.clear();

  Tensors results;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    results.push_back(make_tensor({graph_.type(graph_.outputs[i]), graph_.device, outputs_[i]}));
  }
  return results;
}

void Executable::notify(Observer& observer, NodeId id, const KernelArgs& args) const {
  const Node& node = graph_.nodes[id];
  std::vector<ValueTag> tags;
  tags.reserve(node.outputs.size());
  for (const ValueId output : node.outputs) tags.push_back(graph_.values[output].tag);
  report_launch(observer, problem_of(graph_, node), kernels_[id], args, node.origin, tags);
}

}  // namespace tandem
