#include "profiler/analysis/step_parts.h"

#include <algorithm>

#include "profiler/analysis/statistics.h"

namespace tandem::profiler {
namespace {

void add(StepParts& sum, const StepParts& parts, double weight) {
  sum.kernels.resize(parts.kernels.size());
  for (size_t i = 0; i < parts.kernels.size(); ++i) {
    sum.kernels[i].seconds += weight * parts.kernels[i].seconds;
    sum.kernels[i].idle += weight * parts.kernels[i].idle;
  }
  sum.input_seconds += weight * parts.input_seconds;
  sum.tail_seconds += weight * parts.tail_seconds;
  sum.rest_seconds += weight * parts.rest_seconds;
}

StepParts scaled_to(double seconds, const StepParts& parts) {
  StepParts scaled;
  add(scaled, parts, parts.total() > 0 ? seconds / parts.total() : 0);
  scaled.rest_seconds += seconds - scaled.total();
  return scaled;
}

StepParts medians_of(const Profile& profile) {
  StepParts parts{.input_seconds = profile.input_seconds, .tail_seconds = profile.tail_seconds};
  for (const KernelRecord& kernel : profile.kernels)
    parts.kernels.push_back({kernel.seconds(), kernel.idle});
  parts.rest_seconds = profile.step() - parts.total();
  return parts;
}

}  // namespace

double StepParts::total() const {
  double sum = input_seconds + tail_seconds + rest_seconds;
  for (const auto& [seconds, idle] : kernels) sum += seconds + idle;
  return sum;
}

StepParts typical_parts(const Profile& profile) {
  if (profile.stretches.empty()) return medians_of(profile);
  std::vector<StepParts> all = parts_by_stretch(profile);
  std::ranges::sort(all, {}, &StepParts::total);
  const size_t left_out = (all.size() + 1) / 4;
  StepParts sum;
  for (size_t i = left_out; i + left_out < all.size(); ++i) add(sum, all[i], 1);
  return scaled_to(profile.step(), sum);
}

std::vector<StepParts> parts_by_stretch(const Profile& profile) {
  std::vector<StepParts> all;
  if (profile.stretches.empty()) {
    const StepParts medians = medians_of(profile);
    for (const double seconds : medians_by_stretch(profile.step_seconds))
      all.push_back(scaled_to(seconds, medians));
    return all;
  }
  for (const auto& [input, tail] : profile.stretches) {
    StepParts parts{.input_seconds = input, .tail_seconds = tail};
    for (const KernelRecord& kernel : profile.kernels)
      parts.kernels.push_back(kernel.stretches.at(all.size()));
    all.push_back(std::move(parts));
  }
  return all;
}

}  // namespace tandem::profiler
