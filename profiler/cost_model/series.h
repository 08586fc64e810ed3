// Measurements of time and memory by batch size, from Tandem's, ActNN's or PAPAYA's result files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tandem::profiler {

struct Point {
  double batch = 0;
  double value = 0;
};

// The runs that a method is compared within.
struct Setting {
  std::string network;
  // Empty in others' files.
  std::string mode;
  int64_t ranks = 1;

  std::string title() const;
  auto operator<=>(const Setting&) const = default;
};

struct Series {
  static constexpr std::string_view kBaseline = "exact";

  Setting setting;
  std::string method;
  std::vector<Point> step_ms;
  std::vector<Point> peak_mib;
  int64_t failed_runs = 0;
  bool counts_images = true;

  bool is_baseline() const { return method == kBaseline; }
  std::string title() const;
};

struct Results {
  // By setting, and then with the baseline first.
  std::vector<Series> series;
  std::vector<std::string> warnings;
};

// Each file has one JSON object on a line, and a folder stands for the result files in it. Throws
// InputError that names the file and the line.
Results read_results(const std::vector<std::filesystem::path>& paths);

}  // namespace tandem::profiler
