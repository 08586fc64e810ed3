#include "integration/importers/onnx_branches.h"

#include <algorithm>
#include <map>
#include <set>

#include "integration/importers/onnx_functions.h"
#include "integration/importers/operators/table.h"

namespace tandem::imported {
namespace {

bool is_if(const onnx::NodeProto& node) {
  return node.op_type() == "If" && is_standard(node.domain());
}

class BranchInliner {
 public:
  explicit BranchInliner(onnx::GraphProto& graph) : graph_(graph) {
    for (const onnx::ValueInfoProto& input : graph.input()) taken_.insert(input.name());
    for (const onnx::TensorProto& tensor : graph.initializer()) taken_.insert(tensor.name());
    for (const onnx::NodeProto& node : graph.node())
      taken_.insert(node.output().begin(), node.output().end());
  }

  void run() && {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(graph_.mutable_node());
    Branch whole;
    for (onnx::NodeProto& node : nodes) add(node, whole);
  }

 private:
  struct Branch {
    // Null for the model's own graph.
    Branch* outer = nullptr;
    std::string condition;
    bool side = true;
    // Sibling branches may use the same names.
    std::map<std::string, std::string> names;
  };

  std::string fresh(const std::string& wish) {
    std::string name = wish;
    while (!taken_.insert(name).second) name = fmt::format("{}@{}", wish, ++renamed_);
    return name;
  }

  onnx::NodeProto& add_own(std::string_view op) {
    if (graph_.node_size() > kMostNodes) fail("it has more than {} nodes", kMostNodes);
    onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type(std::string(op));
    return node;
  }

  std::string copy_within(const Branch& branch, const std::string& value) {
    onnx::NodeProto& node = add_own(branch.outer != nullptr ? kGate : "Identity");
    node.add_input(value);
    node.add_output(fresh(value));
    if (branch.outer == nullptr) return node.output(0);
    node.add_input(branch.condition);
    onnx::AttributeProto& side = *node.add_attribute();
    side.set_name(std::string(kGateSide));
    side.set_type(onnx::AttributeProto::INT);
    side.set_i(branch.side ? 1 : 0);
    return node.output(0);
  }

  std::string read(Branch& branch, const std::string& name) {
    if (name.empty() || branch.outer == nullptr) return name;
    if (!branch.names.contains(name))
      branch.names[name] = copy_within(branch, read(*branch.outer, name));
    return branch.names[name];
  }

  void add(onnx::NodeProto& node, Branch& branch) {
    for (std::string& name : *node.mutable_input()) name = read(branch, name);
    for (std::string& name : *node.mutable_output()) name = read(branch, name);
    if (!is_if(node)) return graph_.add_node()->Swap(&node);
    if (node.input_size() != 1 || node.input(0).empty())
      fail("the If {:?} needs one condition", node.name());
    // With a copy of its own, the condition tells which If a gate is for.
    std::vector<std::string> inputs{copy_within(branch, node.input(0))};
    for (const bool side : {true, false}) {
      const auto body =
          std::ranges::find(*node.mutable_attribute(), side ? "then_branch" : "else_branch",
                            [](const onnx::AttributeProto& given) { return given.name(); });
      if (body == node.mutable_attribute()->end() || body->g().output_size() != node.output_size())
        fail("the If {:?} needs two branches, with a result for each of its outputs", node.name());
      add_body(*body->mutable_g(), {&branch, inputs[0], side}, inputs);
    }
    onnx::NodeProto& merge = add_own(kMerge);
    merge.set_name(node.name());
    merge.mutable_input()->Add(inputs.begin(), inputs.end());
    merge.mutable_output()->Swap(node.mutable_output());
  }

  void add_body(onnx::GraphProto& body, Branch branch, std::vector<std::string>& results) {
    for (onnx::TensorProto& tensor : *body.mutable_initializer()) {
      const std::string name = branch.names[tensor.name()] = fresh(tensor.name());
      tensor.set_name(name);
      graph_.add_initializer()->Swap(&tensor);
    }
    for (const onnx::NodeProto& node : body.node()) {
      for (const std::string& name : node.output()) {
        if (!name.empty()) branch.names[name] = fresh(name);
      }
    }
    for (onnx::NodeProto& node : *body.mutable_node()) add(node, branch);
    for (const onnx::ValueInfoProto& output : body.output())
      results.push_back(read(branch, output.name()));
  }

  onnx::GraphProto& graph_;
  std::set<std::string> taken_;
  int64_t renamed_ = 0;
};

}  // namespace

void inline_branches(onnx::GraphProto& graph) {
  if (std::ranges::any_of(graph.node(), is_if)) BranchInliner(graph).run();
}

}  // namespace tandem::imported
