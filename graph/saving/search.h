// Finds how much of each method a budget takes.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace tandem {

enum Method : uint8_t { kRecompute, kQuantize, kSwap };
inline constexpr std::array<std::string_view, 3> kMethodNames{"recompute", "quantize", "swap"};
// For each method, from 0 for none to 1 for all that it can do.
using Efforts = std::array<double, 3>;

class EffortSearch {
 public:
  struct Outcome {
    int64_t bytes = 0;
    double seconds = 0;
  };
  using Evaluate = std::function<Outcome(const Efforts&)>;

  EffortSearch(std::vector<Method> methods, Evaluate evaluate)
      : methods_(std::move(methods)), evaluate_(std::move(evaluate)) {}

  const Outcome& outcome(const Efforts& efforts);
  // Of those that use each method in full or not at all, the one with the fewest bytes.
  Efforts smallest();
  // Empty only if `smallest` does not fit.
  std::optional<Efforts> fastest_within(int64_t budget);

 private:
  // Every way to give one of the levels to each method but `apart`, which gets none.
  std::vector<Efforts> combinations(const std::vector<double>& levels,
                                    std::optional<Method> apart) const;

  std::vector<Method> methods_;
  Evaluate evaluate_;
  std::map<Efforts, Outcome> known_;
};

}  // namespace tandem
