// The texts that PyTorch's newer exporter leaves in a file's metadata.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "integration/nn/tensor_role.h"

namespace tandem::imported {

using Properties = std::map<std::string, std::string, std::less<>>;

// As the file has them.
struct TorchMetadata {
  Properties graph;
  // By the names of the values that have any.
  std::map<std::string, Properties> values;
  // For each node.
  std::vector<std::string> calls;
  std::vector<std::string> scopes;
};

inline constexpr std::string_view kCallKey = "pkg.torch.onnx.fx_node";
inline constexpr std::string_view kScopesKey = "pkg.torch.onnx.name_scopes";

// A parameter, a buffer or a constant of the exported module.
struct TorchTensor {
  // Its key in the `state_dict`.
  std::string name;
  // What the calls name it by.
  std::string placeholder;
  TensorRole role;
};

// Empty if the file is not that exporter's.
std::vector<TorchTensor> tensors_of(const TorchMetadata& metadata);

// The results of calls that the module returns.
std::vector<std::string> outputs_of(const TorchMetadata& metadata);

// The path of the innermost module among a node's scopes, such as "encoder.fc".
std::string module_of(std::string_view scopes);

// The names of the values from which the exporter's optimiser computed an initializer.
std::vector<std::string> folded_from(const TorchMetadata& metadata, const std::string& name);

// The call of an ATen op that a node comes from.
struct TorchCall {
  // Its parts are empty for a text of another form.
  explicit TorchCall(std::string_view text);

  // Empty for a number, for None and for one that is left out.
  std::string value_at(size_t argument) const;

  std::string result;
  // Such as "linear".
  std::string op;
  std::vector<std::string> arguments;
  // All that it reads, those in lists too.
  std::vector<std::string> values;
};

}  // namespace tandem::imported
