#pragma once

#include <cstdint>

#include "profiler/charts/chart.h"

namespace tandem::profiler {

// In points, from the top left corner. A colour is 0xRRGGBB.
class Canvas {
 public:
  static constexpr double kFontSize = 11;

  virtual ~Canvas() = default;
  virtual void line(std::span<const Spot> spots, uint32_t colour) = 0;
  virtual void circle(Spot centre, double radius, uint32_t colour, bool is_filled) = 0;
  enum class Align : uint8_t { kLeft, kCentre, kRight };
  // `at` is on the baseline.
  virtual void text(Spot at, const std::string& words, Align align) = 0;
};

Spot size_of(const ChartRow& row);
void draw(const ChartRow& row, Canvas& canvas);

}  // namespace tandem::profiler
