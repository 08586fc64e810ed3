// A kernel's time goes to a cause only if something about the kernel differs. What changes in a
// kernel that is the same on both sides, such as by noise, is unexplained.

#include "profiler/analysis/diff.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

namespace tandem::profiler {
namespace {

constexpr size_t kFewSteps = 3;
constexpr double kNotableOverhead = 0.02;

// What work it does for which layers. Shapes and types are left out: the warnings cover those.
std::string identity(const KernelRecord& kernel) {
  std::string key = kernel.type;
  if (!kernel.is_convolution()) key += '\0' + kernel.op.substr(0, kernel.op.find(' '));
  for (const Source& source : kernel.sources) key += '\0' + source.layer + '\0' + source.phase;
  return key;
}

// For each kernel of `own`, the one of `other` that does the same work, or null.
std::vector<const KernelRecord*> counterparts(const Profile& own, const Profile& other) {
  std::unordered_map<std::string, std::vector<const KernelRecord*>> unmatched;
  for (auto kernel = other.kernels.rbegin(); kernel != other.kernels.rend(); ++kernel) {
    unmatched[identity(*kernel)].push_back(&*kernel);
  }
  std::vector<const KernelRecord*> found;
  for (const KernelRecord& kernel : own.kernels) {
    std::vector<const KernelRecord*>& alike = unmatched[identity(kernel)];
    found.push_back(alike.empty() ? nullptr : alike.back());
    if (!alike.empty()) alike.pop_back();
  }
  return found;
}

bool saves_memory(const KernelRecord& kernel) {
  return kernel.type == kQuantizeType || kernel.type == kSwapType ||
         kernel.op.ends_with(kUnpackingMark) ||
         std::ranges::count(kernel.sources, "recompute", &Source::phase) > 0;
}

Cause cause_of(const KernelRecord& kernel, const KernelRecord* counterpart) {
  if (kernel.type == kCommunicationType) return Cause::kCommunication;
  if (saves_memory(kernel) != (counterpart != nullptr && saves_memory(*counterpart)))
    return Cause::kSavingMemory;
  const bool is_same = counterpart != nullptr && counterpart->algorithm == kernel.algorithm;
  // Writing over an input is the memory plan's doing.
  if (is_same)
    return counterpart->is_in_place == kernel.is_in_place ? Cause::kUnexplained : Cause::kDispatch;
  if (kernel.type == kCopyType) return Cause::kLayoutCopies;
  if (counterpart == nullptr) return kernel.is_convolution() ? Cause::kUnexplained : Cause::kFusion;
  return kernel.is_convolution() ? Cause::kConvolutionAlgorithms : Cause::kUnexplained;
}

class Ledger {
 public:
  explicit Ledger(int depth) : depth_(depth) {}

  void add(const Profile& own, const Profile& other, double DiffPart::* side) {
    side_ = side;
    const std::vector<const KernelRecord*> matches = counterparts(own, other);
    for (size_t i = 0; i < own.kernels.size(); ++i) {
      const KernelRecord& kernel = own.kernels[i];
      const Cause cause = cause_of(kernel, matches[i]);
      const double copying = cause == Cause::kUnexplained ? 0 : kernel.layout_copy;
      for (const Source& source : kernel.sources) {
        const std::string layer = layer_of(source, depth_);
        book(layer, cause, source.share * (kernel.seconds() - copying));
        book(layer, Cause::kLayoutCopies, source.share * copying);
        book(layer, Cause::kDispatch, source.share * kernel.idle);
      }
    }
    const std::string outside = "(outside the layers)";
    book(outside, Cause::kDispatch, own.tail_seconds);
    book(outside, Cause::kData, own.input_seconds);
    book(outside, Cause::kSlowRank, own.slow_rank_seconds);
    book(outside, Cause::kCommunication, -own.slow_rank_seconds);
    // Medians do not quite add up: a stall strikes each step, but at another kernel.
    book(outside, Cause::kUnexplained,
         own.step() - own.device_seconds() - own.idle_seconds() - own.input_seconds);
  }

  void finish(Diff& diff) && {
    diff.causes = causes_;
    for (size_t i = 0; i < causes_.size(); ++i) diff.causes.at(i).name = kCauseNames.at(i);
    for (auto& [name, layer] : layers_) diff.layers.emplace_back(std::move(layer)).name = name;
    std::ranges::stable_sort(diff.layers, std::greater(),
                             [](const LayerDiff& layer) { return std::abs(layer.gain()); });
  }

 private:
  void book(const std::string& name, Cause cause, double seconds) {
    const auto number = static_cast<size_t>(cause);
    LayerDiff& layer = layers_[name];
    layer.*side_ += seconds;
    layer.gain_by_cause.at(number) += side_ == &DiffPart::first ? seconds : -seconds;
    causes_.at(number).*side_ += seconds;
  }

  int depth_;
  double DiffPart::* side_ = nullptr;
  std::array<DiffPart, kCauseNames.size()> causes_;
  std::map<std::string, LayerDiff> layers_;
};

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

double startup_of(const Profile& profile) {
  return profile.run ? profile.run->tune_seconds + profile.run->compile_seconds : 0;
}

bool ranges_overlap(const std::vector<double>& a, const std::vector<double>& b) {
  return !a.empty() && !b.empty() && std::ranges::min(a) <= std::ranges::max(b) &&
         std::ranges::min(b) <= std::ranges::max(a);
}

}  // namespace

Diff diff_profiles(const Profile& first, const Profile& second, int layer_depth) {
  Diff diff{.step = {"step", first.step(), second.step()},
            .is_within_noise = ranges_overlap(first.step_seconds, second.step_seconds)};
  Ledger ledger(layer_depth);
  ledger.add(first, second, &DiffPart::first);
  ledger.add(second, first, &DiffPart::second);
  std::move(ledger).finish(diff);

  if (first.run && second.run) {
    warn_of_differences(*first.run, *second.run, diff.warnings);
    diff.startup = {"start-up", startup_of(first), startup_of(second)};
    if (diff.step.gain() * diff.startup.gain() < 0)
      diff.payback_steps = std::ceil(-diff.startup.gain() / diff.step.gain());
  }
  warn_of_weaknesses(first, "first", diff.warnings);
  warn_of_weaknesses(second, "second", diff.warnings);
  return diff;
}

}  // namespace tandem::profiler
