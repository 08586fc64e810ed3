#include "profiler/charts/drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tandem::profiler {
namespace {

// Okabe and Ito's palette, as on the HTML pages.
constexpr std::array<uint32_t, 8> kColours{0x0072b2, 0xe69f00, 0x009e73, 0x56b4e9,
                                           0xcc79a7, 0xd55e00, 0xb8a800, 0x777777};
constexpr uint32_t kGridColour = 0xdde2e9;
constexpr Spot kPlot{280, 220};
constexpr double kMargin = 60;
constexpr double kLegendWidth = 170;
constexpr double kLineHeight = 16;
constexpr double kRadius = 2.2;

using enum Canvas::Align;

uint32_t colour_of(size_t curve) { return kColours.at(curve % kColours.size()); }

// From zero, with a few ticks at round numbers.
struct Axis {
  Axis(const Chart& chart, size_t side) {
    double most = 0;
    for (const Curve& curve : chart.curves) {
      for (const std::vector<Spot>* spots : {&curve.dots, &curve.rings, &curve.line}) {
        for (const Spot& spot : *spots) most = std::max(most, spot.at(side));
      }
    }
    if (most == 0) return;
    constexpr double kMostTicks = 6;
    const double power = std::pow(10, std::floor(std::log10(most / kMostTicks)));
    for (const double factor : {10, 5, 2, 1}) {
      if (most / (factor * power) <= kMostTicks) step = factor * power;
    }
    ticks = static_cast<int>(std::ceil(most / step));
  }
  double share(double value) const { return value / (step * ticks); }

  double step = 1;
  int ticks = 1;
};

void draw(const Chart& chart, Spot corner, Canvas& canvas) {
  const Axis across(chart, 0);
  const Axis up(chart, 1);
  const auto [left, top] = corner;
  const double bottom = top + kPlot[1];
  const auto place = [&](Spot spot) {
    return Spot{left + kPlot[0] * across.share(spot[0]), bottom - kPlot[1] * up.share(spot[1])};
  };
  for (int tick = 0; tick <= across.ticks; ++tick) {
    const Spot foot = place({tick * across.step, 0});
    canvas.line(std::array{foot, Spot{foot[0], top}}, kGridColour);
    canvas.text({foot[0], bottom + kLineHeight}, fmt::format("{:g}", tick * across.step), kCentre);
  }
  for (int tick = 0; tick <= up.ticks; ++tick) {
    const Spot start = place({0, tick * up.step});
    canvas.line(std::array{start, Spot{left + kPlot[0], start[1]}}, kGridColour);
    canvas.text({left - 6, start[1] + 4}, fmt::format("{:g}", tick * up.step), kRight);
  }
  canvas.text({left + kPlot[0] / 2, bottom + 2 * kLineHeight}, chart.x_title, kCentre);
  canvas.text({left + kPlot[0] / 2, top - 8}, chart.y_title, kCentre);
  for (size_t i = 0; i < chart.curves.size(); ++i) {
    const Curve& curve = chart.curves[i];
    std::vector<Spot> line(curve.line.size());
    std::ranges::transform(curve.line, line.begin(), place);
    if (!line.empty()) canvas.line(line, colour_of(i));
    for (const Spot& spot : curve.dots) canvas.circle(place(spot), kRadius, colour_of(i), true);
    for (const Spot& spot : curve.rings) canvas.circle(place(spot), kRadius, colour_of(i), false);
  }
}

}  // namespace

Spot size_of(const ChartRow& row) {
  const double legend = kLineHeight * static_cast<double>(row.charts.at(0).curves.size());
  return {static_cast<double>(row.charts.size()) * (kMargin + kPlot[0]) + kLegendWidth,
          std::max(kPlot[1], legend) + 2 * kMargin};
}

void draw(const ChartRow& row, Canvas& canvas) {
  canvas.text({kLineHeight, 1.5 * kLineHeight}, row.title, kLeft);
  double left = 0;
  for (const Chart& chart : row.charts) {
    draw(chart, {left + kMargin, kMargin}, canvas);
    left += kMargin + kPlot[0];
  }
  const std::vector<Curve>& curves = row.charts.at(0).curves;
  for (size_t i = 0; i < curves.size(); ++i) {
    const double baseline = kMargin + kLineHeight * static_cast<double>(i + 1);
    canvas.circle({left + 1.5 * kLineHeight, baseline - 4}, 2 * kRadius, colour_of(i), true);
    canvas.text({left + 2.2 * kLineHeight, baseline}, curves[i].name, kLeft);
  }
}

}  // namespace tandem::profiler
