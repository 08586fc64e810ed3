#include "profiler/analysis/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "profiler/analysis/step_parts.h"

namespace tandem::profiler {
namespace {

constexpr size_t kFewSteps = 3;
constexpr double kNotableOverhead = 0.02;

using SecondsByCause = std::array<double, kCauseNames.size()>;
using Layers = std::map<std::string, LayerDiff>;

// One profile's part in a diff.
class Side {
 public:
  Side(const Profile& own, const Profile& other)
      : profile_(own), causes_(find_causes(own, other)), typical_(typical_parts(own)) {
    for (const StepParts& parts : parts_by_stretch(own)) stretches_.push_back(totals_of(parts));
  }

  SecondsByCause totals() const { return totals_of(typical_); }

  std::vector<double> by_stretch(size_t cause) const {
    std::vector<double> seconds;
    seconds.reserve(stretches_.size());
    for (const SecondsByCause& totals : stretches_) seconds.push_back(totals.at(cause));
    return seconds;
  }

  void add_to(Layers& layers, int depth, double DiffPart::* side) const {
    book(typical_, [&](const Source* source, Cause cause, double seconds) {
      LayerDiff& layer =
          layers[source != nullptr ? layer_of(*source, depth) : "(outside the layers)"];
      layer.*side += seconds;
      layer.gain_by_cause.at(static_cast<size_t>(cause)) +=
          side == &DiffPart::first ? seconds : -seconds;
    });
  }

 private:
  // Calls `enter(source or null, cause, seconds)` for all of the step's time.
  void book(const StepParts& parts, auto&& enter) const {
    for (size_t i = 0; i < parts.kernels.size(); ++i) {
      const auto [seconds, idle] = parts.kernels[i];
      for (const Source& source : profile_.kernels[i].sources) {
        for (const auto [cause, share] : causes_[i])
          enter(&source, cause, source.share * share * seconds);
        enter(&source, Cause::kDispatch, source.share * idle);
      }
    }
    enter(nullptr, Cause::kDispatch, parts.tail_seconds);
    enter(nullptr, Cause::kData, parts.input_seconds);
    enter(nullptr, Cause::kSlowRank, profile_.slow_rank_seconds);
    enter(nullptr, Cause::kCommunication, -profile_.slow_rank_seconds);
    enter(nullptr, Cause::kUnexplained, parts.rest_seconds);
  }

  SecondsByCause totals_of(const StepParts& parts) const {
    SecondsByCause totals{};
    book(parts, [&](const Source*, Cause cause, double seconds) {
      totals.at(static_cast<size_t>(cause)) += seconds;
    });
    return totals;
  }

  const Profile& profile_;
  std::vector<CauseShares> causes_;
  StepParts typical_;
  std::vector<SecondsByCause> stretches_;
};

// Each run has its own share of the drift, which scales all of its times.
void set_reach(DiffPart& part, std::span<const double> first, std::span<const double> second,
               double drift) {
  part.reach = std::hypot(reach_of_difference(first, second),
                          std::log1p(drift) * std::hypot(part.first, part.second) / std::sqrt(2));
}

std::vector<LayerDiff> by_size_of_gain(Layers layers) {
  std::vector<LayerDiff> all;
  for (auto& [name, layer] : layers) all.emplace_back(std::move(layer)).name = name;
  std::ranges::stable_sort(all, std::greater(),
                           [](const LayerDiff& layer) { return std::abs(layer.gain()); });
  return all;
}

std::optional<double> payback_of(const Diff& diff) {
  if (diff.step.gain() * diff.startup.gain() >= 0) return std::nullopt;
  return std::ceil(-diff.startup.gain() / diff.step.gain());
}

DiffPart mean_part(std::span<const Diff> rounds, auto&& part_of) {
  const auto count = static_cast<double>(rounds.size());
  DiffPart part{part_of(rounds[0]).name};
  std::vector<double> gains;
  for (const Diff& round : rounds) {
    part.first += part_of(round).first / count;
    part.second += part_of(round).second / count;
    gains.push_back(part_of(round).gain());
  }
  part.reach = reach_of_mean(gains);
  return part;
}

void warn_of_differences(const RunFacts& a, const RunFacts& b, std::vector<std::string>& warnings) {
  const auto compare = [&](std::string_view what, auto field) {
    if (a.*field != b.*field)
      warnings.push_back(fmt::format("the {} differs: {} against {}", what, a.*field, b.*field));
  };
  compare("machine", &RunFacts::hardware);
  compare("number of threads", &RunFacts::threads);
  compare("precision", &RunFacts::precision);
  compare("model", &RunFacts::model);
  compare("workload", &RunFacts::workload);
  compare("number of ranks", &RunFacts::ranks);
}

void warn_of_weaknesses(const Profile& profile, std::string_view which,
                        std::vector<std::string>& warnings) {
  if (!profile.run) {
    warnings.push_back(fmt::format(
        "the {} profile is MegEngine's: it names no machine, layers or algorithms, and its "
        "step is the sum of its kernels",
        which));
    return;
  }
  if (profile.step_seconds.size() < kFewSteps) {
    warnings.push_back(fmt::format("the {} profile has under {} steps, so its noise is unknown",
                                   which, kFewSteps));
  }
  const double unrecorded = median(profile.unrecorded_step_seconds);
  if (unrecorded > 0 && profile.step() > unrecorded * (1 + kNotableOverhead)) {
    warnings.push_back(
        fmt::format("the {} profile's steps took {:.1f}% longer than those that were not recorded",
                    which, 100 * (profile.step() / unrecorded - 1)));
  }
}

double startup_of(const RunFacts& run) { return run.tune_seconds + run.compile_seconds; }

}  // namespace

Diff diff_profiles(const Profile& first, const Profile& second, int layer_depth, double drift) {
  Diff diff{.step = {"step", first.step(), second.step()}};
  set_reach(diff.step, medians_by_stretch(first.step_seconds),
            medians_by_stretch(second.step_seconds), drift);
  const Side a(first, second);
  const Side b(second, first);
  const SecondsByCause first_totals = a.totals();
  const SecondsByCause second_totals = b.totals();
  for (size_t i = 0; i < kCauseNames.size(); ++i) {
    diff.causes.at(i) = {std::string(kCauseNames.at(i)), first_totals.at(i), second_totals.at(i)};
    set_reach(diff.causes.at(i), a.by_stretch(i), b.by_stretch(i), drift);
  }
  Layers layers;
  a.add_to(layers, layer_depth, &DiffPart::first);
  b.add_to(layers, layer_depth, &DiffPart::second);
  diff.layers = by_size_of_gain(std::move(layers));

  if (first.run && second.run) {
    warn_of_differences(*first.run, *second.run, diff.warnings);
    if (first.run->has_startup() && second.run->has_startup()) {
      diff.startup = {"start-up", startup_of(*first.run), startup_of(*second.run)};
      diff.payback_steps = payback_of(diff);
    }
  }
  warn_of_weaknesses(first, "first", diff.warnings);
  warn_of_weaknesses(second, "second", diff.warnings);
  return diff;
}

Diff mean_of_rounds(std::span<const Diff> rounds) {
  Diff diff{.step = mean_part(rounds, std::mem_fn(&Diff::step)),
            .startup = mean_part(rounds, std::mem_fn(&Diff::startup))};
  for (size_t i = 0; i < kCauseNames.size(); ++i) {
    diff.causes.at(i) = mean_part(rounds, [i](const Diff& round) { return round.causes.at(i); });
  }
  const auto count = static_cast<double>(rounds.size());
  Layers layers;
  for (const Diff& round : rounds) {
    for (const LayerDiff& layer : round.layers) {
      LayerDiff& sum = layers[layer.name];
      sum.first += layer.first / count;
      sum.second += layer.second / count;
      for (size_t i = 0; i < kCauseNames.size(); ++i)
        sum.gain_by_cause.at(i) += layer.gain_by_cause.at(i) / count;
    }
  }
  diff.layers = by_size_of_gain(std::move(layers));
  diff.payback_steps = payback_of(diff);
  return diff;
}

}  // namespace tandem::profiler
