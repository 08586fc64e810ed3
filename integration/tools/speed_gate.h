// --fail-over, of `tandem diff` and `tandem compare`.
#pragma once

#include <fmt/format.h>

#include <array>

#include "profiler/analysis/comparison.h"
#include "tandem/failure.h"

namespace tandem {

inline ExitCode exit_code_of(profiler::Gate gate) {
  return std::array{ExitCode::kDone, ExitCode::kFailed, ExitCode::kUndecided}.at(
      static_cast<size_t>(gate));
}

// `remedy` says how to get a narrower interval.
inline std::string describe_gate(profiler::Gate gate, double most_slowdown,
                                 std::string_view remedy) {
  const std::string limit = fmt::format("slower by more than {:g}%", 100 * most_slowdown);
  if (gate == profiler::Gate::kPass) return fmt::format("Pass: B is not {}.", limit);
  if (gate == profiler::Gate::kFail) return fmt::format("Fail: B is {}.", limit);
  return fmt::format("Cannot tell whether B is {}: {}.", limit, remedy);
}

}  // namespace tandem
