#include "integration/importers/onnx_functions.h"

#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <functional>

#include "integration/importers/network.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

constexpr int kDeepestFunction = 64;

using Key = std::array<std::string, 3>;
Key key(const std::string& domain, const std::string& name, const std::string& overload) {
  return {is_standard(domain) ? "" : domain, name, overload};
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

  std::map<Key, Function> functions_;
};

void for_each_in_branches(onnx::NodeProto& node,
                          const std::function<void(onnx::NodeProto&)>& visit) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) std::ranges::for_each(*attribute.mutable_g()->mutable_node(), visit);
  }
}

// The library's inliner ignores the defaults of a function's attributes. So each call gets a copy
// of its function in which every attribute has its value.
class AttributeBinder {
 public:
  explicit AttributeBinder(onnx::ModelProto& model) : model_(model) {
    for (const onnx::FunctionProto& function : model.functions())
      functions_[key(function.domain(), function.name(), function.overload())] = function;
    model.clear_functions();
  }

  void bind(onnx::NodeProto& call) {
    for_each_in_branches(call, [&](onnx::NodeProto& inner) { bind(inner); });
    const auto called = functions_.find(key(call.domain(), call.op_type(), call.overload()));
    if (called == functions_.end()) return;
    std::map<std::string, onnx::AttributeProto> values;
    for (const onnx::AttributeProto& usual : called->second.attribute_proto())
      values[usual.name()] = usual;
    for (const onnx::AttributeProto& given : call.attribute()) values[given.name()] = given;

    onnx::FunctionProto copy = called->second;
    for (onnx::NodeProto& node : *copy.mutable_node()) {
      resolve(node, values);
      bind(node);
    }
    copy.set_overload(std::to_string(model_.functions_size()));
    call.set_overload(copy.overload());
    *model_.add_functions() = std::move(copy);
  }

 private:
  // A reference to an attribute that has no value leaves the node without it.
  static void resolve(onnx::NodeProto& node,
                      const std::map<std::string, onnx::AttributeProto>& values) {
    for_each_in_branches(node, [&](onnx::NodeProto& inner) { resolve(inner, values); });
    const auto written = node.attribute();
    node.clear_attribute();
    for (const onnx::AttributeProto& attribute : written) {
      const std::string& source = attribute.ref_attr_name();
      if (!source.empty() && !values.contains(source)) continue;
      onnx::AttributeProto& bound = *node.add_attribute() =
          source.empty() ? attribute : values.at(source);
      bound.set_name(attribute.name());
    }
  }

  onnx::ModelProto& model_;
  std::map<Key, onnx::FunctionProto> functions_;
};

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  InlinedSize(model).of(model.graph().node());
  if (model.functions_size() == 0) return;
  AttributeBinder binder(model);
  for (onnx::NodeProto& node : *model.mutable_graph()->mutable_node()) binder.bind(node);
  onnx::inliner::InlineLocalFunctions(model);
}

}  // namespace tandem::imported
