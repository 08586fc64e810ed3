#include "integration/tools/diff_tables.h"

#include "integration/tools/figures.h"
#include "integration/tools/profile_tables.h"
#include "integration/tools/table.h"
#include "profiler/views/json_views.h"
#include "profiler/views/page.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using namespace profiler;

std::string format_causes(const Diff& diff) {
  Table table({{"cause", kLeft}, {"B gains, ms"}, {"of A's step"}, {"95% interval, ms"}});
  const auto add = [&](const std::string& name, const DiffPart& part) {
    const bool has_time = part.first != 0 || part.second != 0;
    table.add_row({name, milliseconds(part.gain()), percent(part.gain() / diff.step.first),
                   has_time ? interval(part.interval(), 1000) : "-"});
  };
  for (const DiffPart& cause : diff.causes) add(cause.name, cause);
  add("the gap", diff.step);
  return table.format();
}

std::string format_layers(const Diff& diff, size_t top) {
  Table table({{"layer", kLeft}, {"A ms"}, {"B ms"}, {"B gains, ms"}, {"mostly by", kLeft}});
  const auto add = [&](const DiffPart& part, std::string_view cause) {
    table.add_row({part.name, milliseconds(part.first), milliseconds(part.second),
                   milliseconds(part.gain()), std::string(cause)});
  };
  const size_t shown = top == 0 ? diff.layers.size() : std::min(top, diff.layers.size());
  for (const LayerDiff& layer : std::span(diff.layers).first(shown)) {
    const auto& gains = layer.gain_by_cause;
    add(layer, kCauseNames.at(
                   std::ranges::max_element(gains, {}, [](double gain) { return std::abs(gain); }) -
                   gains.begin()));
  }
  DiffPart rest{fmt::format("{} others", diff.layers.size() - shown)};
  for (const LayerDiff& layer : std::span(diff.layers).subspan(shown)) {
    rest.first += layer.first;
    rest.second += layer.second;
  }
  if (shown < diff.layers.size()) add(rest, "");
  return table.format();
}

std::string format_payback(const Diff& diff, const RunFacts& first, const RunFacts& second) {
  if (!first.has_startup() || !second.has_startup()) return "";
  std::string text = fmt::format(
      "\nTuning and compiling took {:.2f} s for A (caches {}) and {:.2f} s for B (caches {}).\n",
      diff.startup.first, one_line(first.caches), diff.startup.second, one_line(second.caches));
  if (diff.step.gain() == 0) return text;
  const char* faster = diff.step.gain() > 0 ? "B" : "A";
  return diff.payback_steps ? fmt::format("{}{} repays that after {:.0f} steps.\n", text, faster,
                                          *diff.payback_steps)
                            : fmt::format("{}{} is ahead from the first step.\n", text, faster);
}

}  // namespace

std::string format_diff(const Diff& diff, const Profile& first, const Profile& second, size_t top) {
  return fmt::format("\n{}\n{}{}", format_causes(diff), format_layers(diff, top),
                     first.run && second.run ? format_payback(diff, *first.run, *second.run) : "");
}

std::string format_diff_page(const Profile& first, const Profile& second, const Diff& diff,
                             std::string_view comparison) {
  return make_page(profile_script(),
                   fmt::format(R"({{"profiles":[{},{}],"diff":{},"comparison":{}}})",
                               page_json(first, limits_for(first)),
                               page_json(second, limits_for(second)), diff_json(diff), comparison));
}

}  // namespace tandem
