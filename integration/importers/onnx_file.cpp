#include "integration/importers/onnx_file.h"

#include <onnx/defs/schema.h>

#include <set>
#include <unordered_map>

#include "integration/importers/external_data.h"
#include "integration/importers/onnx_branches.h"
#include "integration/importers/onnx_functions.h"
#include "integration/importers/operators/table.h"
#include "integration/importers/stochastic_depth.h"
#include "integration/importers/torch_export.h"
#include "integration/importers/torch_script.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

onnx::ModelProto parse(const std::filesystem::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (bytes.empty()) fail("the file is empty");
  if (bytes.size() > INT32_MAX)
    fail("an ONNX file holds at most 2 GiB: save its weights as external data");
  if (bytes.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer to the model: run `git lfs pull`");
  onnx::ModelProto model;
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    fail("it is cut off, or is not an ONNX model");
  if (!model.has_graph()) fail("it has no graph: it is cut off, or is not an ONNX model");
  return model;
}

// Runs a call of the ONNX library, which throws exceptions of several kinds.
void checked(const std::string& subject, const std::function<void()>& call) try {
  call();
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception& error) {
  fail("{}: {}", subject, error.what());
}

// A field of wide numbers, each of which holds one element in its lowest bytes.
std::string narrowed(const auto& field, int64_t size) {
  std::string bytes;
  bytes.reserve(field.size() * size);
  for (const auto value : field) bytes.append(reinterpret_cast<const char*>(&value), size);
  return bytes;
}

TorchMetadata torch_metadata(const onnx::GraphProto& graph) {
  const auto add = [](Properties& properties, const auto& owner) {
    for (const onnx::StringStringEntryProto& entry : owner.metadata_props())
      properties[entry.key()] = entry.value();
  };
  TorchMetadata metadata;
  add(metadata.graph, graph);
  const auto add_values = [&](const auto& values) {
    for (const auto& value : values) {
      if (value.metadata_props_size() > 0) add(metadata.values[value.name()], value);
    }
  };
  add_values(graph.initializer());
  add_values(graph.input());
  add_values(graph.value_info());
  for (const onnx::NodeProto& node : graph.node()) {
    Properties own;
    add(own, node);
    metadata.calls.push_back(own[std::string(kCallKey)]);
    metadata.scopes.push_back(own[std::string(kScopesKey)]);
  }
  return metadata;
}

class Reader {
 public:
  Reader(const std::filesystem::path& path, onnx::ModelProto& model)
      : external_(path),
        graph_(*model.mutable_graph()),
        is_from_pytorch_(model.producer_name() == "pytorch") {
    network_.opset = 0;
    for (const onnx::OperatorSetIdProto& set : model.opset_import()) {
      if (is_standard(set.domain()))
        network_.opset = static_cast<int>(std::clamp<int64_t>(set.version(), 0, INT32_MAX));
    }
    for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
      is_from_pytorch_ |= entry.key() == kAlignsWholeOutput;
      if (entry.key() == class_key(network_.class_names.size()))
        network_.class_names.push_back(entry.value());
    }
    if (model.opset_import().empty()) fail("it names no opset, so it may be cut off");
  }

  Network read(const IsStored& as_first_version) && {
    for (const onnx::NodeProto& node : graph_.node()) add_node(node);
    require_supported(network_);
    for (int id = 0; id < graph_.node_size(); ++id) {
      checked(network_.describe(network_.nodes[id]),
              [&] { add_attributes(*graph_.mutable_node(id), network_.nodes[id]); });
    }
    if (graph_.sparse_initializer_size() > 0) fail("sparse weights are not supported");
    std::unordered_set<std::string> weights;
    for (onnx::TensorProto& tensor : *graph_.mutable_initializer()) {
      checked(fmt::format("weight {:?}", tensor.name()),
              [&] { network_.weights.push_back({number_of(tensor.name()), take_array(tensor)}); });
      weights.insert(tensor.name());
    }
    // Old models list their weights among the inputs.
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      if (!weights.contains(input.name()))
        checked(fmt::format("input {:?}", input.name()), [&] { add_input(input); });
    }
    for (const onnx::ValueInfoProto& output : graph_.output()) {
      const ValueNumber value = number_of(output.name());
      if (std::ranges::count(network_.outputs, value) == 0) network_.outputs.push_back(value);
    }
    const TorchMetadata metadata = torch_metadata(graph_);
    for (size_t id = 0; id < metadata.scopes.size(); ++id)
      network_.nodes[id].module = module_of(metadata.scopes[id]);
    if (as_first_version) {
      part_copies_as_stored(network_, as_first_version);
    } else if (!adopt_torch_export(network_, metadata)) {
      part_named_copies(network_);
      doubt_folded_copies(network_);
    }
    switch_off_stochastic_depth(network_);
    complete(network_);
    return std::move(network_);
  }

 private:
  ValueNumber number_of(const std::string& name) {
    const auto [known, is_new] = numbers_.try_emplace(name);
    if (is_new) known->second = network_.add_value(name);
    return known->second;
  }

  void add_node(const onnx::NodeProto& proto) {
    Node node{
        is_standard(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type(),
        proto.name()};
    for (const std::string& name : proto.input())
      node.inputs.push_back(name.empty() ? kAbsent : number_of(name));
    for (const std::string& name : proto.output())
      node.outputs.push_back(name.empty() ? kAbsent : number_of(name));
    network_.nodes.push_back(std::move(node));
  }

  // The schema refuses an attribute that the opset lacks, which would otherwise be ignored.
  void add_attributes(onnx::NodeProto& proto, Node& node) {
    if (node.op != kGate && node.op != kMerge) {
      const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, network_.opset);
      if (schema == nullptr) fail("opset {} has no such operator", network_.opset);
      schema->Verify(proto);
    }
    for (onnx::AttributeProto& given : *proto.mutable_attribute()) {
      Attribute& attribute = node.attributes[given.name()];
      attribute = {{given.ints().begin(), given.ints().end()},
                   {given.floats().begin(), given.floats().end()},
                   given.s()};
      if (given.type() == onnx::AttributeProto::INT) attribute.integers = {given.i()};
      if (given.type() == onnx::AttributeProto::FLOAT) attribute.numbers = {given.f()};
      for (const std::string& item : given.strings()) attribute.text += item + ",";
      if (given.has_t()) attribute.array = take_array(*given.mutable_t());
    }
    if (node.op == "Resize" && is_from_pytorch_)
      node.attributes[std::string(kAlignsWholeOutput)].integers = {1};
  }

  Array take_array(onnx::TensorProto& tensor) {
    const DType type = type_of_onnx(tensor.data_type());
    Array array{type, {tensor.dims().begin(), tensor.dims().end()}};
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> entries;
      for (const onnx::StringStringEntryProto& entry : tensor.external_data())
        entries[entry.key()] = entry.value();
      external_.attach(array, entries);
      return array;
    }
    using enum DType;
    const int64_t size = size_of(type);
    std::string bytes = tensor.has_raw_data()          ? std::move(*tensor.mutable_raw_data())
                        : type == kF32                 ? narrowed(tensor.float_data(), size)
                        : type == kF64                 ? narrowed(tensor.double_data(), size)
                        : type == kI64                 ? narrowed(tensor.int64_data(), size)
                        : type == kU32 || type == kU64 ? narrowed(tensor.uint64_data(), size)
                                                       : narrowed(tensor.int32_data(), size);
    return Array::owning(type, array.shape, std::move(bytes));
  }

  void add_input(const onnx::ValueInfoProto& proto) {
    if (!proto.type().has_tensor_type()) fail("it is not a tensor");
    const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
    Input& input =
        network_.inputs.emplace_back(number_of(proto.name()), type_of_onnx(type.elem_type()));
    if (!type.has_shape()) return;
    input.shape.emplace();
    // Some exporters write -1 for an open size.
    for (const auto& dimension : type.shape().dim()) {
      input.shape->push_back(
          {dimension.dim_value() == -1 ? 0 : dimension.dim_value(), dimension.dim_param()});
    }
  }

  ExternalData external_;
  onnx::GraphProto& graph_;
  bool is_from_pytorch_;
  Network network_;
  std::unordered_map<std::string, ValueNumber> numbers_;
};

struct ExternalLocations {
  void add(const onnx::TensorProto& tensor) {
    for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
      if (entry.key() == "location") names.insert(entry.value());
    }
  }
  void add(const onnx::NodeProto& node) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      add(attribute.t());
      add(attribute.g());
    }
  }
  void add(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) add(tensor);
    for (const onnx::NodeProto& node : graph.node()) add(node);
  }

  std::set<std::string> names;
};

}  // namespace

std::vector<std::filesystem::path> external_data_files(const std::filesystem::path& path) try {
  // This spares parsing a large model that holds all its weights.
  if (MappedFile(path).bytes().find("location") == std::string_view::npos) return {};
  const onnx::ModelProto model = parse(path);
  ExternalLocations locations;
  locations.add(model.graph());
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const onnx::NodeProto& node : function.node()) locations.add(node);
  }
  std::vector<std::filesystem::path> files;
  files.reserve(locations.names.size());
  for (const std::string& name : locations.names) files.push_back(path.parent_path() / name);
  return files;
} catch (const InputError&) {
  return {};
}

Network read_onnx(const std::filesystem::path& path, const IsStored& as_first_version) {
  onnx::ModelProto model = parse(path);
  checked("its functions", [&] { inline_functions(model); });
  inline_branches(*model.mutable_graph());
  return Reader(path, model).read(as_first_version);
}

}  // namespace tandem::imported
