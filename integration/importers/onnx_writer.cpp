#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>
#include <onnx/shape_inference/implementation.h>

#include <map>
#include <ranges>
#include <set>

#include "integration/importers/onnx_file.h"
#include "integration/importers/operators/table.h"
#include "runtime/files.h"
#include "tandem/session.h"

namespace tandem::imported {
namespace {

// Protobuf's limit, less room for the nodes.
constexpr int64_t kMostWeightBytes = INT32_MAX - (int64_t{64} << 20);

void turn_to_inference(Network& network) {
  const std::vector<Weight*> weights = network.weights_by_value();
  const auto is_statistic = [&](ValueNumber value) {
    return value != kAbsent && weights[value] != nullptr &&
           weights[value]->role == TensorRole::kStatistic;
  };
  for (Node& node : network.nodes) {
    if (const auto left_out = node.attributes.find(kLeftOut); left_out != node.attributes.end())
      node.op = left_out->second.text;
    if (node.op == kInTraining) node = {"Identity", node.name, {node.input(1)}, node.outputs};
    if (node.op == "Dropout") node.inputs.resize(1);
    if (node.op != "BatchNormalization" || !says_training(node, network.opset)) continue;
    // One that keeps no running statistics uses the batch's in inference too.
    if (is_statistic(node.input(3))) node.attributes.erase("training_mode");
    node.outputs.resize(is_statistic(node.input(3)) ? 1 : network.opset < 14 ? 5 : 3, kAbsent);
  }
  complete(network);
}

void store_array(const Array& array, onnx::TensorProto& tensor) {
  tensor.set_data_type(onnx_number(array.type));
  tensor.mutable_dims()->Add(array.shape.begin(), array.shape.end());
  tensor.set_raw_data(std::string(array.bytes));
}

void store_attribute(const Attribute& given, onnx::AttributeProto& stored) {
  using Kind = onnx::AttributeProto;
  if (stored.type() == Kind::INT) stored.set_i(given.integers.at(0));
  if (stored.type() == Kind::FLOAT) stored.set_f(given.numbers.at(0));
  if (stored.type() == Kind::STRING) stored.set_s(given.text);
  if (stored.type() == Kind::INTS)
    stored.mutable_ints()->Add(given.integers.begin(), given.integers.end());
  if (stored.type() == Kind::FLOATS)
    stored.mutable_floats()->Add(given.numbers.begin(), given.numbers.end());
  if (given.array) store_array(*given.array, *stored.mutable_t());
  if (stored.type() != Kind::STRINGS) return;
  for (const auto item : std::views::split(given.text, ',')) {
    if (!item.empty()) stored.add_strings(std::string(item.begin(), item.end()));
  }
}

class OnnxWriter {
 public:
  explicit OnnxWriter(Network& network)
      : network_(network),
        branch_of_(network.names.size(), kOutside),
        taken_(network.names.begin(), network.names.end()) {}

  onnx::ModelProto run() && {
    model_.set_ir_version(network_.opset <= 18 ? onnx::IR_VERSION_2021_7_30
                                               : onnx::IR_VERSION_2024_3_25);
    model_.set_producer_name("tandem");
    model_.set_producer_version(std::string(version()));
    model_.add_opset_import()->set_version(network_.opset);

    onnx::GraphProto& graph = graphs_[kOutside];
    graph.set_name("model");
    for (const Input& input : network_.inputs) add_input(input, *graph.add_input());
    for (const Node& node : network_.nodes) add_node(node);
    for (const ValueNumber output : network_.outputs)
      graph.add_output()->set_name(network_.names[output]);
    for (Weight& weight : network_.weights) {
      store_array(std::exchange(weight.array, {}), *graph.add_initializer());
      graph.mutable_initializer()->rbegin()->set_name(network_.names[weight.value]);
    }
    model_.mutable_graph()->Swap(&graph);
    // A reader takes the classes in the order of their numbers.
    for (size_t i = 0; i < network_.class_names.size(); ++i)
      add_property(class_key(i), network_.class_names[i]);
    if (aligns_whole_output_) add_property(std::string(kAlignsWholeOutput), "1");
    // The outputs need their types.
    onnx::shape_inference::InferShapes(model_);
    model_.mutable_graph()->clear_value_info();
    return std::move(model_);
  }

 private:
  // The condition of an If, and its value.
  using Branch = std::pair<ValueNumber, bool>;
  static constexpr Branch kOutside{kAbsent, false};

  void add_property(const std::string& key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *model_.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }

  std::string fresh(const std::string& wish) {
    std::string name = wish;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wish, ++renamed_);
    return name;
  }

  void add_input(const Input& input, onnx::ValueInfoProto& stored) const {
    stored.set_name(network_.names[input.value]);
    onnx::TypeProto::Tensor& type = *stored.mutable_type()->mutable_tensor_type();
    type.set_elem_type(onnx_number(input.type));
    if (!input.shape) return;
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const auto& [size, symbol] : *input.shape) {
      onnx::TensorShapeProto::Dimension& dimension = *shape.add_dim();
      if (size > 0) dimension.set_dim_value(size);
      if (size == 0 && !symbol.empty()) dimension.set_dim_param(symbol);
    }
  }

  // A node that reads only constants is safe outside its branch.
  Branch branch_of(const Node& node) const {
    if (node.op == kGate)
      return {node.input(1), node.attributes.at(std::string(kGateSide)).integers != Shape{0}};
    if (node.op == kMerge) return branch_of_[node.inputs.at(0)];
    for (const ValueNumber input : node.inputs) {
      if (input != kAbsent && branch_of_[input] != kOutside) return branch_of_[input];
    }
    return kOutside;
  }

  void add_node(const Node& node) {
    const Branch branch = branch_of(node);
    const std::string op = node.op == kGate ? "Identity" : node.op == kMerge ? "If" : node.op;
    const onnx::OpSchema& schema = *onnx::OpSchemaRegistry::Schema(op, network_.opset);
    onnx::NodeProto& stored = *graphs_[branch].add_node();
    stored.set_op_type(op);
    stored.set_name(fresh(node.name.empty() ? op : node.name));
    for (const ValueNumber input :
         std::views::take(node.inputs, op == node.op ? node.inputs.size() : 1))
      stored.add_input(input != kAbsent ? network_.names[input] : "");
    for (const ValueNumber output : node.outputs) {
      const size_t number = stored.output_size();
      const bool is_optional = number < schema.outputs().size() &&
                               schema.outputs()[number].GetOption() == onnx::OpSchema::Optional &&
                               op != "BatchNormalization";
      stored.add_output(output != kAbsent ? network_.names[output]
                        : is_optional     ? ""
                                          : fresh("unused"));
      if (output != kAbsent) branch_of_[output] = branch;
    }
    for (const auto& [name, attribute] : node.attributes) {
      aligns_whole_output_ |= name == kAlignsWholeOutput;
      const auto declared = schema.attributes().find(name);
      if (declared == schema.attributes().end()) continue;
      onnx::AttributeProto& added = *stored.add_attribute();
      added.set_name(name);
      added.set_type(declared->second.type);
      store_attribute(attribute, added);
    }
    if (node.op == kMerge) add_branches(node, stored);
  }

  void add_branches(const Node& merge, onnx::NodeProto& stored) {
    size_t next = 1;
    for (const bool side : {true, false}) {
      onnx::AttributeProto& attribute = *stored.add_attribute();
      attribute.set_name(side ? "then_branch" : "else_branch");
      attribute.set_type(onnx::AttributeProto::GRAPH);
      onnx::GraphProto& body = *attribute.mutable_g();
      body.Swap(&graphs_[{merge.inputs[0], side}]);
      body.set_name(fresh(attribute.name()));
      for (size_t i = 0; i < merge.outputs.size(); ++i) {
        onnx::NodeProto& result = *body.add_node();
        result.set_op_type("Identity");
        result.add_input(network_.names.at(merge.input(next++)));
        result.add_output(fresh("result"));
        body.add_output()->set_name(result.output(0));
      }
    }
  }

  Network& network_;
  onnx::ModelProto model_;
  std::map<Branch, onnx::GraphProto> graphs_;
  // For each value.
  std::vector<Branch> branch_of_;
  std::set<std::string> taken_;
  int64_t renamed_ = 0;
  bool aligns_whole_output_ = false;
};

}  // namespace

void require_room_in_onnx(int64_t bytes) {
  if (bytes > kMostWeightBytes)
    fail("the weights take {}, and an ONNX file holds {}: save them as .safetensors",
         format_bytes(bytes), format_bytes(kMostWeightBytes));
}

void write_onnx(const std::filesystem::path& path, Network network) {
  turn_to_inference(network);
  std::string bytes;
  if (!OnnxWriter(network).run().SerializeToString(&bytes))
    fail<Error>("the model does not fit into an ONNX file: save its weights as .safetensors");
  write_file(path, bytes);
}

}  // namespace tandem::imported
