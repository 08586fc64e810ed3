// How the commands print numbers.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <string>

#include "graph/saving/estimate.h"
#include "profiler/analysis/statistics.h"
#include "runtime/types.h"

namespace tandem {

// At least three significant digits, with no exponent. A figure that is missing is a dash.
inline std::string figure(double value) {
  if (!std::isfinite(value)) return "-";
  const double size = std::abs(value);
  const int decimals = size >= 100 ? 0 : size >= 10 ? 1 : size >= 1 ? 2 : 3;
  return fmt::format("{:.{}f}", value, decimals);
}

inline std::string milliseconds(double seconds) { return figure(1000 * seconds); }

inline std::string interval(const profiler::Estimate& estimate, double scale = 1) {
  return std::isnan(estimate.low)
             ? "-"
             : fmt::format("{} to {}", figure(scale * estimate.low), figure(scale * estimate.high));
}

// Such as "B runs at 1.520x A's speed (95% interval 1.480 to 1.560)".
inline std::string describe_speed_up(const profiler::Estimate& speed_up) {
  return fmt::format("B runs at {:.3f}x A's speed ({})", speed_up.value,
                     std::isnan(speed_up.low) ? "too few steps for an interval"
                                              : fmt::format("95% interval {:.3f} to {:.3f}",
                                                            speed_up.low, speed_up.high));
}

inline std::string percent(double share) {
  return std::isfinite(share) ? fmt::format("{:.1f}%", 100 * share) : "-";
}

// Empty if no method did anything.
inline std::string describe_savings(const Savings& savings) {
  std::vector<std::string> parts;
  if (savings.recomputed_kernels > 0) {
    parts.push_back(fmt::format("{} kernels recomputed ({} GFLOP)", savings.recomputed_kernels,
                                figure(1e-9 * static_cast<double>(savings.recomputed_flops))));
  }
  if (savings.quantized_values > 0) {
    parts.push_back(fmt::format("{} million values quantised",
                                figure(1e-6 * static_cast<double>(savings.quantized_values))));
  }
  if (savings.swapped_bytes > 0) parts.push_back(format_bytes(savings.swapped_bytes) + " swapped");
  return fmt::to_string(fmt::join(parts, ", "));
}

inline int64_t mebibytes(int64_t bytes) { return (bytes + (1 << 19)) >> 20; }

}  // namespace tandem
