#include "integration/importers/torch_metadata.h"

#include <optional>
#include <set>

namespace tandem::imported {
namespace {

constexpr std::string_view kSignatureKey = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr size_t kNowhere = std::string_view::npos;

// What follows the first `start`, up to any of `ends`. Empty if there is no `start`.
std::string_view after(std::string_view text, std::string_view start, std::string_view ends) {
  const size_t at = text.find(start);
  if (at == kNowhere) return {};
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find_first_of(ends));
}

// From a Python list of them.
std::vector<std::string> strings_in(std::string_view list) {
  std::vector<std::string> strings;
  for (size_t quote = list.find('\''); quote != kNowhere; quote = list.find('\'')) {
    strings.emplace_back(after(list, "'", "'"));
    list.remove_prefix(std::min(list.size(), quote + strings.back().size() + 2));
  }
  return strings;
}

std::string_view property(const Properties& properties, std::string_view key) {
  const auto found = properties.find(key);
  return found != properties.end() ? std::string_view(found->second) : "";
}

std::optional<TensorRole> role_of_kind(std::string_view kind, std::string_view is_persistent) {
  if (kind == "PARAMETER") return TensorRole::kLearned;
  if (kind == "BUFFER")
    return is_persistent == "False" ? TensorRole::kLiteral : TensorRole::kBuffer;
  if (kind == "CONSTANT_TENSOR") return TensorRole::kLiteral;
  return std::nullopt;
}

// An entry is "b_mean: BUFFER target='mean' persistent=True" on a line of its own, or in earlier
// versions "InputSpec(kind=<InputKind.BUFFER: 3>, arg=TensorArgument(name='b_mean'), target='mean',
// persistent=True)".
void read_signature(std::string_view text, std::vector<TorchTensor>& tensors) {
  const bool is_repr = text.find("InputSpec(") != kNowhere;
  const std::string_view separator = is_repr ? "InputSpec(" : "\n";
  while (!text.empty()) {
    const std::string_view entry = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), entry.size() + separator.size()));
    const std::string_view kind =
        is_repr ? after(entry, "InputKind.", ":") : after(entry, ": ", " ");
    const std::optional<TensorRole> role =
        role_of_kind(kind, after(entry, "persistent=", ",) \r\n"));
    if (!role) continue;
    tensors.push_back({std::string(after(entry, "target='", "'")),
                       std::string(is_repr ? after(entry, "name='", "'") : after(entry, "", ":")),
                       *role});
  }
}

}  // namespace

std::vector<TorchTensor> tensors_of(const TorchMetadata& metadata) {
  std::vector<TorchTensor> tensors;
  read_signature(property(metadata.graph, kSignatureKey), tensors);
  std::set<std::string> listed;
  for (const TorchTensor& tensor : tensors) listed.insert(tensor.name);
  for (const auto& [name, own] : metadata.values) {
    const std::optional<TensorRole> role =
        role_of_kind(property(own, "pkg.torch.export.graph_signature.InputSpec.kind"),
                     property(own, "pkg.torch.export.graph_signature.InputSpec.persistent"));
    if (!role || listed.contains(name)) continue;
    tensors.push_back(
        {name, std::string(property(own, "pkg.torch.onnx.original_node_name")), *role});
  }
  return tensors;
}

std::vector<std::string> outputs_of(const TorchMetadata& metadata) {
  const std::string_view text = property(metadata.graph, kSignatureKey);
  std::vector<std::string> outputs;
  constexpr std::string_view kMark = ": USER_OUTPUT";
  for (size_t end = text.find(kMark); end != kNowhere; end = text.find(kMark, end + 1)) {
    const size_t start = text.find_last_of(":\n", end - 1) + 1;
    outputs.emplace_back(text.substr(start, end - start));
  }
  return outputs;
}

// The last scope is the call's own name.
std::string module_of(std::string_view scopes) {
  const std::vector<std::string> names = strings_in(scopes);
  return names.size() > 1 ? names[names.size() - 2] : "";
}

std::vector<std::string> folded_from(const TorchMetadata& metadata, const std::string& name) {
  const auto own = metadata.values.find(name);
  if (own == metadata.values.end()) return {};
  return strings_in(property(own->second, "pkg.onnxscript.optimizer.folded_from"));
}

// As in "%y : [num_users=1] = call_function[target=torch.ops.aten.linear.default](args = (%x,
// %p_w), kwargs = {})".
TorchCall::TorchCall(std::string_view text)
    : result(after(text, "%", " ")), op(after(text, "target=torch.ops.aten.", ".]")) {
  const std::string_view given = after(text, "(args = (", "");
  for (size_t at = given.find('%'); at != kNowhere; at = given.find('%', at + 1))
    values.emplace_back(after(given.substr(at), "%", ",)]} "));
  int depth = 0;
  arguments.emplace_back();
  for (const char letter : given) {
    if (letter == '(' || letter == '[') ++depth;
    if ((letter == ')' || letter == ']') && --depth < 0) break;
    if (letter == ',' && depth == 0) {
      arguments.emplace_back();
    } else if (letter != ' ') {
      arguments.back() += letter;
    }
  }
}

std::string TorchCall::value_at(size_t argument) const {
  const bool is_value = argument < arguments.size() && arguments[argument].starts_with('%');
  return is_value ? arguments[argument].substr(1) : "";
}

}  // namespace tandem::imported
