#include "tandem/builder.h"

#include "integration/importers/operators/table.h"
#include "integration/importers/replay.h"
#include "ops/core/apply.h"
#include "ops/defs/convert.h"

namespace tandem {

namespace imported {
namespace {

Attribute as_attribute(const FunctionBuilder::Attributes::mapped_type& given) {
  if (const auto* text = std::get_if<std::string>(&given)) return {.text = *text};
  if (const auto* list = std::get_if<Shape>(&given)) return {.integers = *list};
  if (const auto* number = std::get_if<double>(&given))
    return {.numbers = {static_cast<float>(*number)}};
  const int64_t whole = std::get<int64_t>(given);
  return {.integers = {whole}, .numbers = {static_cast<float>(whole)}};
}

class BuiltFunction {
 public:
  BuiltFunction(Network network, bool takes_draws, Device device)
      : network_(std::move(network)),
        takes_draws_(takes_draws),
        surroundings_{.network = &network_,
                      .purpose = Purpose::kAsWritten,
                      .device = device,
                      .faults = std::make_shared<FaultFlag>(device)},
        constants_(network_.names.size()) {
    for (const Weight& weight : network_.weights)
      constants_[weight.value] = Value::constant(weight.array);
  }

  Tensors operator()(TensorSpan inputs) {
    require_count("the call", inputs.size(), network_.inputs.size() + (takes_draws_ ? 1 : 0));
    Values values = constants_;
    std::vector<Shape> shapes;
    for (size_t i = 0; i < network_.inputs.size(); ++i) {
      values[network_.inputs[i].value] = Value(inputs[i], network_.inputs[i].type);
      shapes.push_back(inputs[i].shape());
    }
    Surroundings around = surroundings_;
    if (takes_draws_) around.draw = inputs.back();
    Replay& replay = replays_.try_emplace(shapes, network_).first->second;
    Tensors outputs;
    for (const Value& output : replay.run(std::move(values), around))
      outputs.push_back(convert(output.on(around.device), output.tensor().type()));
    after_each_call([faults = around.faults] { faults->throw_if_raised(); });
    return outputs;
  }

 private:
  Network network_;
  bool takes_draws_;
  Surroundings surroundings_;
  Values constants_;
  std::map<std::vector<Shape>, Replay> replays_;
};

}  // namespace
}  // namespace imported

struct FunctionBuilder::State {
  int add_value() { return network.add_value(std::to_string(network.names.size())); }

  imported::Network network;
  bool takes_draws = false;
};

FunctionBuilder::FunctionBuilder() : state_(std::make_shared<State>()) {}

int FunctionBuilder::input(DType dtype) {
  const int value = state_->add_value();
  state_->network.inputs.push_back({value, scalar_type(dtype)});
  return value;
}

void FunctionBuilder::take_draws() { state_->takes_draws = true; }

int FunctionBuilder::constant(const TensorType& type, const void* data) {
  const int value = state_->add_value();
  std::string bytes(static_cast<const char*>(data), type.bytes());
  state_->network.weights.push_back(
      {value, imported::Array::owning(type.dtype(), type.shape(), std::move(bytes)),
       TensorRole::kLiteral});
  return value;
}

std::vector<int> FunctionBuilder::call(const std::string& op, const std::vector<int>& inputs,
                                       const Attributes& attributes, const NodeOptions& options) {
  imported::Node node{.op = op, .name = options.name, .inputs = inputs, .module = options.layer};
  for (const auto& [name, given] : attributes)
    node.attributes[name] = imported::as_attribute(given);
  for (int i = 0; i < options.outputs; ++i) node.outputs.push_back(state_->add_value());
  return state_->network.nodes.emplace_back(std::move(node)).outputs;
}

Function FunctionBuilder::function(const std::vector<int>& outputs, Device device) const {
  imported::Network network = state_->network;
  network.outputs = outputs;
  complete(network);
  for (const imported::Node& node : network.nodes) {
    if (imported::draws(node, network.opset) && !state_->takes_draws)
      fail("{} draws random numbers, so call take_draws", network.describe(node));
  }
  const auto built =
      std::make_shared<imported::BuiltFunction>(std::move(network), state_->takes_draws, device);
  return [built](TensorSpan inputs) { return (*built)(inputs); };
}

}  // namespace tandem
