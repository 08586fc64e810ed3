#include "integration/importers/torch_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "integration/importers/torch_training.h"

namespace tandem::imported {
namespace {

constexpr int kNoArgument = -1;

// For each input of a node, the argument of its call that it takes.
struct Wiring {
  std::string_view call;
  std::string_view op;
  std::vector<int> arguments;
};

// A call's name need only contain the one here, as "native_layer_norm" does.
const Wiring* wiring_of(const Node& node, const TorchCall& call) {
  static const std::vector<Wiring> wirings{
      {"linear", "Gemm", {0, 1, 2}},
      {"linear", "MatMul", {0, 1}},
      {"linear", "Add", {kNoArgument, 2}},
      {"addmm", "Gemm", {1, 2, 0}},
      {"conv", "Conv", {0, 1, 2}},
      {"conv", "ConvTranspose", {0, 1, 2}},
      {"group_norm", "GroupNormalization", {0, 2, 3}},
      {"rms_norm", "RMSNormalization", {0, 2}},
      {"layer_norm", "LayerNormalization", {0, 2, 3}},
      {"batch_norm", "BatchNormalization", {0, 1, 2, 3, 4}},
      {"instance_norm", "InstanceNormalization", {0, 1, 2}},
      {"embedding", "Gather", {0, 1}},
      {"matmul", "MatMul", {0, 1}},
  };
  for (const Wiring& wiring : wirings) {
    if (node.op == wiring.op && call.op.find(wiring.call) != std::string::npos) return &wiring;
  }
  static const Wiring in_order{.arguments = {0, 1}};
  const std::map<std::string_view, std::string_view> arithmetic{
      {"add", "Add"}, {"sub", "Sub"}, {"mul", "Mul"}, {"div", "Div"}};
  return arithmetic.contains(call.op) && arithmetic.at(call.op) == node.op ? &in_order : nullptr;
}

// A call's result has the name of its op, and perhaps a number.
bool may_take_parameters(std::string_view result) {
  const std::string_view op = result.substr(0, result.find_last_not_of("_0123456789") + 1);
  constexpr std::array kOps{"add", "addmm", "div", "embedding", "linear", "matmul",
                            "mm",  "mul",   "pow", "prelu",     "sub"};
  return std::ranges::count(kOps, op) > 0 || op.ends_with("_norm") ||
         (op.starts_with("conv") && !op.starts_with("convert"));
}

Array transposed(const Array& matrix) {
  const int64_t size = size_of(matrix.type);
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  std::string bytes(matrix.bytes.size(), '\0');
  for (int64_t i = 0; i < matrix.size(); ++i)
    std::memcpy(&bytes[(i % columns * rows + i / columns) * size], &matrix.bytes[i * size], size);
  return Array::owning(matrix.type, {columns, rows}, std::move(bytes));
}

class Adopter {
 public:
  Adopter(Network& network, const TorchMetadata& metadata, std::vector<TorchTensor> tensors)
      : network_(network), metadata_(metadata), tensors_(std::move(tensors)) {
    for (const TorchTensor& tensor : tensors_) {
      by_name_[tensor.name] = &tensor;
      if (!tensor.placeholder.empty()) by_placeholder_[tensor.placeholder] = &tensor;
    }
    for (ValueNumber value = 0; value < network.names.size(); ++value)
      numbers_[network.names[value]] = value;
    for (size_t i = 0; i < network.weights.size(); ++i) places_[network.weights[i].value] = i;
    for (const std::string& text : metadata.calls) calls_.emplace_back(text);
  }

  void run() && {
    for (Weight& weight : network_.weights) state_role(weight);
    for (size_t id = 0; id < calls_.size(); ++id) {
      if (!calls_[id].op.empty()) rewire(id);
    }
    std::ranges::move(added_nodes_, std::back_inserter(network_.nodes));
    for (size_t id = 0; id < calls_.size(); ++id) find_other_names(id);
    find_lost_parameters();
    adopt_training_of_calls(network_, calls_);
  }

 private:
  Weight* weight_of(ValueNumber value) {
    const auto place = places_.find(value);
    return place != places_.end() ? &network_.weights[place->second] : nullptr;
  }
  const TorchTensor* find(const std::map<std::string, const TorchTensor*>& among,
                          const std::string& key) const {
    const auto found = among.find(key);
    return found != among.end() ? found->second : nullptr;
  }
  bool is_stored(const TorchTensor& tensor) const {
    return numbers_.contains(tensor.name) && places_.contains(numbers_.at(tensor.name));
  }

  void state_role(Weight& weight) {
    const std::string& name = network_.names[weight.value];
    const TorchTensor* own = find(by_name_, name);
    weight.stated = own != nullptr ? own->role : TensorRole::kLiteral;
    for (const std::string& source : folded_from(metadata_, name)) {
      const TorchTensor* tensor = find(by_name_, source);
      if (own != nullptr || tensor == nullptr || tensor->role != TensorRole::kLearned) continue;
      weight.stated = TensorRole::kUnstated;
      weight.doubt = fmt::format("was computed from the parameter {:?} by the exporter", source);
      folded_.insert(source);
    }
  }

  ValueNumber add_value(std::string name) {
    while (numbers_.contains(name)) name += '\'';
    return numbers_[name] = network_.add_value(name);
  }

  ValueNumber add_weight(const std::string& name, Array array, TensorRole role) {
    const ValueNumber value = add_value(name);
    places_[value] = network_.weights.size();
    network_.weights.push_back({value, std::move(array), role});
    return value;
  }

  ValueNumber value_of(const TorchTensor& tensor, const Array& array) {
    return is_stored(tensor) ? numbers_.at(tensor.name)
                             : add_weight(tensor.name, array, tensor.role);
  }

  void rewire(size_t id) {
    Node& node = network_.nodes[id];
    const TorchCall& call = calls_[id];
    const Wiring* wiring = wiring_of(node, call);
    // For want of a bias the exporter makes zeros, and in 3-D gives them the wrong shape.
    const bool is_convolution = wiring != nullptr && node.op.starts_with("Conv");
    if (is_convolution && call.values.size() == 2) node.inputs.resize(2);
    if (wiring != nullptr) restore_bias(node, call, *wiring);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Weight* weight = weight_of(node.inputs[i]);
      if (weight == nullptr || !is_float(weight->array.type)) continue;
      const bool is_wired =
          wiring != nullptr && i < wiring->arguments.size() && wiring->arguments[i] != kNoArgument;
      if (is_wired && rewire_input(node, i, call, call.value_at(wiring->arguments[i]))) continue;
      explain_otherwise(node.inputs[i], call);
    }
  }

  // False if the call takes a value that is computed.
  bool rewire_input(Node& node, size_t input, const TorchCall& call, const std::string& argument) {
    const Weight stored = *weight_of(node.inputs[input]);
    const TorchTensor* meant = find(by_placeholder_, argument);
    if (argument.empty() && stored.stated != TensorRole::kLiteral) {
      node.inputs[input] = add_weight(call.result + ".literal", stored.array, TensorRole::kLiteral);
    } else if (meant != nullptr && input == 1 && node.op == "MatMul" && call.op == "linear" &&
               stored.array.shape.size() == 2) {
      node.inputs[1] = add_value(call.result + ".transposed");
      added_nodes_.push_back({.op = "Transpose",
                              .name = node.name,
                              .inputs = {value_of(*meant, transposed(stored.array))},
                              .outputs = {node.inputs[1]}});
    } else if (meant != nullptr) {
      const ValueNumber value = value_of(*meant, stored.array);
      if (weight_of(value)->array.shape != stored.array.shape) return false;
      node.inputs[input] = value;
    }
    return argument.empty() || meant != nullptr;
  }

  // Only a bias of zeros is ever dropped.
  void restore_bias(Node& node, const TorchCall& call, const Wiring& wiring) {
    if ((!node.op.starts_with("Conv") && node.op != "Gemm") || node.input(2) != kAbsent) return;
    const TorchTensor* bias = find(by_placeholder_, call.value_at(wiring.arguments[2]));
    const Weight* weight = weight_of(node.input(1));
    if (bias == nullptr || weight == nullptr || weight->array.shape.size() < 2) return;
    int64_t size = weight->array.shape[call.op == "addmm" ? 1 : 0];
    if (node.op == "ConvTranspose") {
      const auto groups = node.attributes.find("group");
      size = count_elements({weight->array.shape[1],
                             groups != node.attributes.end() ? groups->second.integers.at(0) : 1});
    }
    if (size > weight->array.size()) return;
    const DType type = weight->array.type;
    node.inputs.resize(3);
    node.inputs[2] =
        value_of(*bias, Array::owning(type, {size}, std::string(size * size_of(type), 0)));
  }

  // Where a node reads a tensor that its call does not name, that may stand in for an equal one.
  void explain_otherwise(ValueNumber& input, const TorchCall& call) {
    const TorchTensor* read = find(by_name_, network_.names[input]);
    if (read == nullptr || std::ranges::count(call.values, read->placeholder) > 0) return;
    std::vector<const TorchTensor*> named;
    for (const std::string& value : call.values) {
      if (const TorchTensor* tensor = find(by_placeholder_, value)) named.push_back(tensor);
    }
    if (named.size() == 1 && call.values.size() == 1 && !is_stored(*named[0])) {
      input = value_of(*named[0], Array(weight_of(input)->array));
    } else {
      unexplained_.insert(input);
    }
  }

  // A tied tensor has one name in the file. Its others are those of the further modules that read
  // it.
  void find_other_names(size_t id) {
    const std::string module = module_of(metadata_.scopes[id]);
    for (const std::string& value : calls_[id].values) {
      const TorchTensor* read = find(by_placeholder_, value);
      if (read == nullptr || !is_stored(*read)) continue;
      const std::string leaf = read->name.substr(read->name.rfind('.') + 1);
      const TorchTensor* twin =
          find(by_name_, module.empty() ? leaf : fmt::format("{}.{}", module, leaf));
      if (twin == nullptr || is_stored(*twin) ||
          std::ranges::count(calls_[id].values, twin->placeholder) > 0)
        continue;
      if (tied_.insert(twin->name).second)
        weight_of(numbers_.at(read->name))->other_names.push_back(twin->name);
    }
  }

  bool is_in_lost_batch_norm(const TorchTensor& tensor) const {
    const TorchTensor* variance =
        find(by_name_, tensor.name.substr(0, tensor.name.rfind('.') + 1) + "running_var");
    return variance != nullptr && !is_stored(*variance);
  }

  // A tensor that the file lacks may just be unused.
  void find_lost_parameters() {
    std::set<std::string> made;
    const std::vector<std::string> outputs = outputs_of(metadata_);
    std::set<std::string> read(outputs.begin(), outputs.end());
    for (const TorchCall& call : calls_) {
      made.insert(call.result);
      read.insert(call.values.begin(), call.values.end());
    }
    // The optimiser removes a product with 1, a sum with 0, and a layer that equals another on the
    // same input, though their operands be parameters.
    const bool lacks_call = std::ranges::any_of(read, [&](const std::string& value) {
      return !made.contains(value) && !numbers_.contains(value) && may_take_parameters(value);
    });
    bool lacks_any = false;
    for (const TorchTensor& tensor : tensors_) {
      if (is_stored(tensor) || tied_.contains(tensor.name) ||
          tensor.name.ends_with("num_batches_tracked"))
        continue;
      lacks_any = true;
      if (tensor.role != TensorRole::kLearned || folded_.contains(tensor.name)) continue;
      if (read.contains(tensor.placeholder) || lacks_call || is_in_lost_batch_norm(tensor))
        network_.lost_parameters.push_back(tensor.name);
    }
    for (const ValueNumber value : unexplained_) {
      Weight& weight = *weight_of(value);
      if (!lacks_any || weight.stated != TensorRole::kLearned) continue;
      weight.stated = TensorRole::kUnstated;
      weight.doubt = "may stand for several tensors that the exporter merged";
    }
  }

  Network& network_;
  const TorchMetadata& metadata_;
  std::vector<TorchTensor> tensors_;
  std::map<std::string, const TorchTensor*> by_name_;
  std::map<std::string, const TorchTensor*> by_placeholder_;
  std::map<std::string, ValueNumber> numbers_;
  // Among the network's weights.
  std::map<ValueNumber, size_t> places_;
  // For each node.
  std::vector<TorchCall> calls_;
  std::vector<Node> added_nodes_;
  // The parameters from which an initializer was computed.
  std::set<std::string> folded_;
  // The other names of tied tensors.
  std::set<std::string> tied_;
  std::set<ValueNumber> unexplained_;
};

}  // namespace

bool adopt_torch_export(Network& network, const TorchMetadata& metadata) {
  std::vector<TorchTensor> tensors = tensors_of(metadata);
  if (tensors.empty()) return false;
  for (const Weight& weight : network.weights) weight.array.check();
  Adopter(network, metadata, std::move(tensors)).run();
  return true;
}

}  // namespace tandem::imported
