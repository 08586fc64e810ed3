#include "ops/tuning/pins.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "runtime/layer_names.h"
#include "runtime/text.h"

namespace tandem {
namespace {

constexpr size_t kMostExamples = 4;

bool covers(const AlgorithmPin& pin, const Problem& problem, const std::string& layer) {
  if (!problem.is_tuned()) return false;
  const auto matches = [&](const std::string& name) {
    return pin.layers == name || fnmatch(pin.layers.c_str(), name.c_str(), 0) == 0;
  };
  const bool may_name_op = pin.layers.find(':') != std::string::npos;
  return std::ranges::any_of(std::array{layer, module_path(layer)}, [&](const std::string& name) {
    return matches(name) || (may_name_op && matches(fmt::format("{}:{}", name, problem.op.name())));
  });
}

[[noreturn]] void fail_unmatched(const AlgorithmPin& pin, std::span<const LayerProblem> step) {
  std::vector<std::string> names;
  for (const auto& [problem, layer] : step) {
    std::string name = module_path(layer);
    if (names.size() < kMostExamples && std::ranges::count(names, name) == 0)
      names.push_back(std::move(name));
  }
  if (names.empty()) fail("--algorithm is for convolutions, and this step has none");
  fail("--algorithm: {:?} matches no convolution. A pattern covers a whole name, such as one of {}",
       pin.layers, names);
}

[[noreturn]] void fail_not_offered(const AlgorithmPin& pin, const LayerProblem& example,
                                   const KernelTable& table) {
  std::set<std::string> names;
  table.list(example.problem, [&](Candidate candidate) {
    names.insert(std::move(candidate.name));
    return true;
  });
  fail(
      "--algorithm: no convolution that matches {:?} has {:?}. The first, {:?}, has {}. `tandem "
      "tune --explain` lists the rest",
      pin.layers, pin.algorithm, example.layer, fmt::join(names, ", "));
}

}  // namespace

std::vector<std::string_view> pinned_algorithms(std::span<const AlgorithmPin> pins,
                                                const Problem& problem, const std::string& layer) {
  std::vector<std::string_view> algorithms;
  for (const AlgorithmPin& pin : std::views::reverse(pins)) {
    if (covers(pin, problem, layer)) algorithms.emplace_back(pin.algorithm);
  }
  return algorithms;
}

std::optional<Candidate> find_algorithm(const KernelTable& table, const Problem& problem,
                                        std::string_view algorithm) {
  const std::string start = lowered(algorithm) + ':';
  std::optional<Candidate> found;
  table.list(problem, [&](Candidate candidate) {
    if (lowered(candidate.name + ':').starts_with(start)) found = std::move(candidate);
    return !found;
  });
  return found;
}

void require_use_for(std::span<const AlgorithmPin> pins, std::span<const LayerProblem> step,
                     const KernelTable& table) {
  for (const AlgorithmPin& pin : pins) {
    std::vector<const LayerProblem*> matching;
    std::map<std::string, bool> is_offered;
    size_t pinned = 0;
    for (const LayerProblem& entry : step) {
      if (!covers(pin, entry.problem, entry.layer)) continue;
      matching.push_back(&entry);
      const auto [known, is_new] = is_offered.try_emplace(entry.problem.text());
      if (is_new) known->second = find_algorithm(table, entry.problem, pin.algorithm).has_value();
      pinned += known->second ? 1 : 0;
    }
    if (matching.empty()) fail_unmatched(pin, step);
    if (pinned == 0) fail_not_offered(pin, *matching[0], table);
    if (pinned == matching.size()) continue;
    warn(fmt::format("--algorithm: of the {} convolutions that match {:?}, only {} have {:?}",
                     matching.size(), pin.layers, pinned, pin.algorithm));
  }
}

}  // namespace tandem
