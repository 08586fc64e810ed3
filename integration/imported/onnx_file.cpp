// The only file that includes the ONNX library's headers.
#include "integration/imported/onnx_file.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include <set>
#include <unordered_map>

#include "integration/imported/external_data.h"
#include "integration/imported/roles.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

constexpr int kDeepestFunction = 64;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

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

// Functions that call each other twice over would inline into billions of nodes.
class InlinedSize {
 public:
  explicit InlinedSize(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      functions_[key(function.domain(), function.name(), function.overload())] = {&function};
    }
  }

  int64_t of(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, int depth = 0) {
    if (depth > kDeepestFunction)
      fail("its functions call themselves, or nest more than {} deep", kDeepestFunction);
    int64_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      ++total;
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) total += of(attribute.g().node(), depth + 1);
        for (const onnx::GraphProto& graph : attribute.graphs())
          total += of(graph.node(), depth + 1);
      }
      if (const auto called = functions_.find(key(node.domain(), node.op_type(), node.overload()));
          called != functions_.end()) {
        if (!called->second.size) called->second.size = of(called->second.proto->node(), depth + 1);
        total += *called->second.size;
      }
      if (total > kMostNodes) fail("it has more than {} nodes", kMostNodes);
    }
    return total;
  }

 private:
  struct Function {
    const onnx::FunctionProto* proto = nullptr;
    std::optional<int64_t> size;
  };
  using Key = std::array<std::string, 3>;

  static Key key(const std::string& domain, const std::string& name, const std::string& overload) {
    return {is_standard(domain) ? "" : domain, name, overload};
  }

  std::map<Key, Function> functions_;
};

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

class Reader {
 public:
  Reader(const std::filesystem::path& path, onnx::ModelProto& model)
      : external_(path), graph_(*model.mutable_graph()) {
    network_.opset = 0;
    for (const onnx::OperatorSetIdProto& set : model.opset_import()) {
      if (is_standard(set.domain()))
        network_.opset = static_cast<int>(std::clamp<int64_t>(set.version(), 0, INT32_MAX));
    }
    if (model.opset_import().empty()) fail("it names no opset, so it may be cut off");
  }

  Network read() && {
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
    untie_merged_weights(network_);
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
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, network_.opset);
    if (schema == nullptr) fail("opset {} has no such operator", network_.opset);
    schema->Verify(proto);
    for (onnx::AttributeProto& given : *proto.mutable_attribute()) {
      Attribute& attribute = node.attributes[given.name()];
      attribute = {{given.ints().begin(), given.ints().end()},
                   {given.floats().begin(), given.floats().end()},
                   given.s()};
      if (given.type() == onnx::AttributeProto::INT) attribute.integers = {given.i()};
      if (given.type() == onnx::AttributeProto::FLOAT) attribute.numbers = {given.f()};
      if (given.has_t()) attribute.array = take_array(*given.mutable_t());
    }
  }

  Array take_array(onnx::TensorProto& tensor) {
    const ElementType type = element_type(tensor.data_type());
    Array array{type, {tensor.dims().begin(), tensor.dims().end()}};
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> entries;
      for (const onnx::StringStringEntryProto& entry : tensor.external_data())
        entries[entry.key()] = entry.value();
      external_.attach(array, entries);
      return array;
    }
    using enum ElementType;
    const int64_t size = size_of(type);
    std::string bytes = tensor.has_raw_data()                ? std::move(*tensor.mutable_raw_data())
                        : type == kFloat                     ? narrowed(tensor.float_data(), size)
                        : type == kDouble                    ? narrowed(tensor.double_data(), size)
                        : type == kInt64                     ? narrowed(tensor.int64_data(), size)
                        : type == kUint32 || type == kUint64 ? narrowed(tensor.uint64_data(), size)
                                                             : narrowed(tensor.int32_data(), size);
    return Array::owning(type, array.shape, std::move(bytes));
  }

  void add_input(const onnx::ValueInfoProto& proto) {
    if (!proto.type().has_tensor_type()) fail("it is not a tensor");
    const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
    Input& input =
        network_.inputs.emplace_back(number_of(proto.name()), element_type(type.elem_type()));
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

Network read_onnx(const std::filesystem::path& path) {
  onnx::ModelProto model = parse(path);
  InlinedSize(model).of(model.graph().node());
  if (model.functions_size() > 0)
    checked("its functions", [&] { onnx::inliner::InlineLocalFunctions(model); });
  return Reader(path, model).read();
}

}  // namespace tandem::imported
