#include "integration/training/memory_flags.h"

#include <fmt/ranges.h>

#include "graph/saving/search.h"
#include "integration/io/flag_values.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

// In the order of kMethodNames.
constexpr std::array kSwitches{&MemoryOptions::recompute, &MemoryOptions::quantize,
                               &MemoryOptions::swap};

}  // namespace

MemoryOptions with_methods(MemoryOptions options, std::string_view names) {
  std::vector<std::string_view> choices(kMethodNames.begin(), kMethodNames.end());
  choices.push_back(kExact);
  for (const auto method : kSwitches) options.*method = false;
  const std::vector<std::string_view> words = split_list(names, '+');
  for (const std::string_view word : words) {
    const size_t choice = parse_choice(word, choices);
    if (choice < kSwitches.size()) {
      options.*kSwitches.at(choice) = true;
    } else if (words.size() > 1) {
      fail("{} means no method, so it cannot be joined to one", kExact);
    }
  }
  return options;
}

std::string method_names(const MemoryOptions& options) {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < kSwitches.size(); ++i) {
    if (options.*kSwitches.at(i)) names.push_back(kMethodNames.at(i));
  }
  return names.empty() ? std::string(kExact) : fmt::to_string(fmt::join(names, "+"));
}

std::string describe_memory(const MemoryOptions& options) {
  std::string text = method_names(options);
  if (text == kExact && !options.budget) return {};
  if (options.quantize) text += fmt::format(" ({} bits)", options.mean_bits);
  return options.budget ? fmt::format("{} within {}", text, format_bytes(*options.budget)) : text;
}

}  // namespace tandem
