#include <fmt/format.h>

#include "profiler/charts/drawing.h"

namespace tandem::profiler {
namespace {

class SvgCanvas final : public Canvas {
 public:
  explicit SvgCanvas(std::string& out) : out_(out) {}

  void line(std::span<const Spot> spots, uint32_t colour) override {
    out_ += fmt::format(R"(<polyline fill="none" stroke="#{:06x}" points=")", colour);
    for (const auto& [x, y] : spots) out_ += fmt::format("{:.1f},{:.1f} ", x, y);
    out_ += "\"/>\n";
  }

  void circle(Spot centre, double radius, uint32_t colour, bool is_filled) override {
    out_ +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{:g}" stroke="#{:06x}" fill="#{:06x}"/>)"
                    "\n",
                    centre[0], centre[1], radius, colour, is_filled ? colour : 0xffffff);
  }

  void text(Spot at, const std::string& words, Align align) override {
    out_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">)", at[0], at[1],
                        std::array{"start", "middle", "end"}.at(static_cast<size_t>(align)));
    for (const char letter : words) {
      out_ += letter == '<' || letter == '>' || letter == '&' ? fmt::format("&#{};", int{letter})
                                                              : std::string(1, letter);
    }
    out_ += "</text>\n";
  }

 private:
  std::string& out_;
};

}  // namespace

std::string format_svg(std::span<const ChartRow> rows) {
  std::string body;
  SvgCanvas canvas(body);
  Spot size{};
  for (const ChartRow& row : rows) {
    body += fmt::format("<g transform=\"translate(0 {:g})\">\n", size[1]);
    draw(row, canvas);
    body += "</g>\n";
    size = {std::max(size[0], size_of(row)[0]), size[1] + size_of(row)[1]};
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:g}" height="{1:g}" viewBox="0 0 {0:g} {1:g}" font-family="Helvetica, Arial, sans-serif" font-size="{2:g}">
<rect width="100%" height="100%" fill="#ffffff"/>
{3}</svg>
)",
      size[0], size[1], Canvas::kFontSize, body);
}

}  // namespace tandem::profiler
