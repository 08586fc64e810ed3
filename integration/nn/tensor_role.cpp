#include "integration/nn/tensor_role.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "runtime/error.h"
#include "runtime/text.h"

namespace tandem {
namespace {

constexpr size_t kMostExamples = 4;
constexpr size_t kMostListedNames = 24;

std::string escaped(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

bool is_fixed_by_file(TensorRole role) {
  return role == TensorRole::kLiteral || role == TensorRole::kBuffer;
}

[[noreturn]] void fail_unmatched(const RolePattern& given, std::span<const RoleOfName> tensors,
                                 const RoleOfName* out_of_reach) {
  const std::string flag =
      fmt::format("{} {:?}", given.learns ? "--learn" : "--freeze", given.pattern);
  if (out_of_reach != nullptr && out_of_reach->role == TensorRole::kStatistic) {
    fail(
        "{} matches only running statistics, such as {:?}. Batch norm updates those, unless you "
        "give "
        "--track-bn-stats=no",
        flag, out_of_reach->name);
  }
  if (out_of_reach != nullptr) {
    fail(
        "{} matches only tensors that the model holds fixed, such as {:?}. To learn one, give its "
        "whole name",
        flag, out_of_reach->name);
  }
  std::vector<std::string_view> names;
  for (const auto& [name, role] : tensors) {
    if (role != TensorRole::kLiteral && names.size() < kMostExamples) names.push_back(name);
  }
  fail(
      "{} matches no floating-point tensor of the model. A pattern covers a whole name, and the "
      "model has names such as {}",
      flag, names);
}

}  // namespace

void apply_patterns(std::span<const RolePattern> patterns, std::span<const RoleOfName> tensors) {
  std::vector<TensorRole> stated;
  for (const RoleOfName& tensor : tensors) stated.push_back(tensor.role);
  for (const RolePattern& given : patterns) {
    bool has_match = false;
    const RoleOfName* out_of_reach = nullptr;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const std::string name(tensors[i].name);
      const bool is_exact = given.pattern == name || given.pattern == escaped(name);
      if (!is_exact && fnmatch(given.pattern.c_str(), name.c_str(), 0) != 0) continue;
      const bool is_fixed = is_fixed_by_file(stated[i]);
      if (stated[i] == TensorRole::kStatistic || (is_fixed && given.learns && !is_exact)) {
        out_of_reach = &tensors[i];
        continue;
      }
      has_match = true;
      tensors[i].role = given.learns ? TensorRole::kLearned
                        : is_fixed   ? stated[i]
                                     : TensorRole::kFrozen;
    }
    if (!has_match) fail_unmatched(given, tensors, out_of_reach);
  }
}

std::string some_names(std::span<const std::string> names) {
  const size_t shown = std::min(names.size(), kMostListedNames);
  return one_line(
      fmt::format("{}{}", fmt::join(names.first(shown), ", "),
                  shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : ""));
}

std::string pattern_for(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("._:/-").find(letter) != std::string_view::npos;
  };
  if (!name.empty() && std::ranges::all_of(name, is_plain)) return std::string(name);
  std::string word = "'";
  for (const char letter : escaped(name)) {
    // A control character would act on the terminal, and any one character matches it.
    const bool is_control = std::iscntrl(static_cast<unsigned char>(letter)) != 0;
    word += letter == '\'' ? "'\\''" : is_control ? "?" : std::string(1, letter);
  }
  return word + "'";
}

}  // namespace tandem
