// Charts of points and lines, for files that must open with no script.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

namespace tandem::profiler {

using Spot = std::array<double, 2>;

// No coordinate is negative.
struct Curve {
  std::string name;
  std::vector<Spot> dots;
  std::vector<Spot> rings;
  std::vector<Spot> line;
};

struct Chart {
  std::string x_title;
  std::string y_title;
  std::vector<Curve> curves;
};

// Side by side, with one legend: the charts have the same curves.
struct ChartRow {
  std::string title;
  std::vector<Chart> charts;
};

// One row under another.
std::string format_svg(std::span<const ChartRow> rows);
// A page for each row.
std::string format_pdf(std::span<const ChartRow> rows);

}  // namespace tandem::profiler
