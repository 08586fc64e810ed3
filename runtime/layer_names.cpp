#include "runtime/layer_names.h"

#include <ranges>
#include <vector>

namespace tandem {
namespace {

// The exporter repeats a container's name before each number, as in "layer1/layer1.0".
std::string_view without_container(std::string_view scope, std::string_view outer) {
  if (outer.empty() || !scope.starts_with(outer)) return scope;
  const std::string_view rest = scope.substr(outer.size());
  const bool is_numbered = rest.size() > 1 && rest[0] == '.' && rest[1] >= '0' && rest[1] <= '9';
  return is_numbered ? rest.substr(1) : scope;
}

}  // namespace

std::string module_path(std::string_view layer) {
  // Words, such as "query / key", are no path.
  if (!layer.starts_with('/') && layer.find(' ') != std::string_view::npos)
    return std::string(layer);
  std::vector<std::string_view> scopes;
  for (const auto scope : std::views::split(layer, '/')) {
    if (!scope.empty()) scopes.emplace_back(scope.begin(), scope.end());
  }
  // The last part is the operator. It names the layer only if no module holds it.
  if (layer.starts_with('/') && scopes.size() > 1) scopes.pop_back();
  std::string path;
  std::string_view outer;
  for (const std::string_view scope : scopes) {
    if (!path.empty()) path += '.';
    path += without_container(scope, outer);
    outer = scope;
  }
  return path;
}

}  // namespace tandem
