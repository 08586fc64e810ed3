#include "integration/importers/export.h"

#include <unordered_map>

#include "graph/ir/tracer.h"
#include "ops/core/updates.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"
#include "ops/defs/convert.h"
#include "ops/defs/matmul.h"
#include "ops/defs/pool.h"
#include "ops/defs/reduce.h"
#include "ops/defs/shape.h"
#include "ops/kernels/table.h"

namespace tandem::imported {
namespace {

// Large enough that no axis of the trace has the size 1 by chance.
constexpr int64_t kTracedSize = 64;
// Older runtimes read it too.
constexpr int kExportedOpset = 18;

Attribute integers(const auto& values) { return {.integers = {values.begin(), values.end()}}; }
Attribute integer(int64_t value) { return {.integers = {value}}; }

// Reads a trace of training, where batch norm is one op and the next one names its statistics.
class Exporter {
 public:
  Exporter(const Graph& graph, const NamedTensors& state)
      : graph_(graph), numbers_(graph.values.size(), kAbsent) {
    std::unordered_map<const TensorImpl*, const std::string*> names;
    for (const auto& [name, tensor] : state) names[tensor.impl().get()] = &name;
    for (const auto& [tensor, value, update] : graph.captures) {
      numbers_[value] = network_.add_value(*names.at(tensor.impl().get()));
      network_.weights.push_back({numbers_[value], Array::of(tensor)});
    }
    numbers_[graph.inputs[0]] = network_.add_value("images");
    const int64_t channels = graph.type(graph.inputs[0]).dim(1);
    network_.inputs.push_back({numbers_[graph.inputs[0]],
                               DType::kF32,
                               {{{0, "batch"}, {channels}, {0, "height"}, {0, "width"}}}});
  }

  Network run() && {
    for (const tandem::Node& node : graph_.nodes) add(node);
    network_.outputs = {numbers_[graph_.outputs[0]]};
    network_.names[network_.outputs[0]] = "logits";
    network_.opset = kExportedOpset;
    complete(network_);
    return std::move(network_);
  }

 private:
  void add(const tandem::Node& node) {
    const Op& op = node.op;
    if (const auto* conv = op.get_if<Conv>()) {
      const auto& [stride, padding, dilation, groups] = conv->options;
      add(node, "Conv",
          {{"strides", integers(stride)},
           {"pads", integers(padding)},
           {"dilations", integers(dilation)},
           {"group", integer(groups)}});
    } else if (const auto* norm = op.get_if<BatchNorm>()) {
      add(node, "BatchNormalization",
          {{"epsilon", {.numbers = {norm->epsilon}}}, {"training_mode", integer(1)}});
    } else if (const std::optional<float> momentum = momentum_of_statistics(op)) {
      Node& last = network_.nodes.back();
      last.inputs.insert(last.inputs.end(), {numbers_[node.inputs[0]], numbers_[node.inputs[1]]});
      last.attributes["momentum"].numbers = {1 - *momentum};
    } else if (op.name() == "max_pool2d") {
      const PoolOptions& pool = op.get<Pool>().options;
      add(node, "MaxPool",
          {{"kernel_shape", integers(pool.window)},
           {"strides", integers(pool.stride)},
           {"pads", integers(pool.padding)},
           {"ceil_mode", integer(pool.ceil_mode ? 1 : 0)}});
    } else if (const auto* product = op.get_if<MatMul>()) {
      add(node, "Gemm",
          {{"transA", integer(product->transpose_a ? 1 : 0)},
           {"transB", integer(product->transpose_b ? 1 : 0)}});
    } else if (op.name() == "mean" && op.get<Reduce>().axes == std::vector{2, 3}) {
      add(node, "GlobalAveragePool");
    } else if (node.is_view() && graph_.type(node.outputs[0]).rank() == 2) {
      add(node, "Flatten");
    } else {
      TANDEM_CHECK(op.name() == "add" || op.name() == "relu");
      add(node, op.name() == "add" ? "Add" : "Relu");
    }
  }

  void add(const tandem::Node& traced, std::string op, decltype(Node::attributes) attributes = {}) {
    Node node{
        .op = std::move(op), .name = traced.origin.layer, .attributes = std::move(attributes)};
    for (const ValueId input : traced.inputs) node.inputs.push_back(numbers_[input]);
    node.outputs = {numbers_[traced.outputs[0]] =
                        network_.add_value(fmt::format("%{}", traced.outputs[0]))};
    network_.nodes.push_back(std::move(node));
  }

  const Graph& graph_;
  // For each value of the graph.
  std::vector<ValueNumber> numbers_;
  Network network_;
};

}  // namespace

Network network_of(Module& model, int64_t channels) {
  model.set_training(true);
  const TensorType images(DType::kF32, {2, channels, kTracedSize, kTracedSize},
                          Layout::kChannelsLast);
  const Graph graph =
      trace([&](TensorSpan in) { return Tensors{model(in[0])}; }, {&images, 1}, Device());
  NamedTensors state = model.parameters();
  std::ranges::move(model.buffers(), std::back_inserter(state));
  return Exporter(graph, state).run();
}

}  // namespace tandem::imported
