#include "profiler/analysis/projection.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/core/gradient_buckets.h"
#include "runtime/error.h"

namespace tandem::profiler {
namespace {

// When it is ready, on a clock that leaves out communication, and its bytes. In that order.
std::vector<std::pair<double, int64_t>> list_gradients(const Profile& profile) {
  std::map<std::string, double> ready;
  double clock = 0;
  for (const KernelRecord& kernel : profile.kernels) {
    if (kernel.type == kCommunicationType) continue;
    clock += kernel.idle + kernel.seconds();
    for (const Source& source : kernel.sources) {
      if (source.phase == "backward") ready[source.layer] = clock;
    }
  }
  std::vector<std::pair<double, int64_t>> gradients;
  for (const TensorLife& life : profile.tensors) {
    const std::string& name = life.label.name;
    const auto layer = ready.find(name.substr(0, name.rfind('.')));
    const bool is_statistic = name.ends_with(".running_mean") || name.ends_with(".running_var");
    if (life.label.role == Role::kWeights && life.first == 0 && !is_statistic &&
        layer != ready.end()) {
      gradients.emplace_back(layer->second, life.bytes);
    }
  }
  std::ranges::sort(gradients);
  return gradients;
}

}  // namespace

Projection project(const Profile& profile, const Network& network, int ranks) {
  const std::vector<std::pair<double, int64_t>> gradients = list_gradients(profile);
  if (gradients.empty()) fail("a projection needs one of Tandem's profiles of training");
  Projection projection{ranks};
  double link_is_free = 0;
  int64_t bucket = 0;
  for (size_t i = 0; i < gradients.size(); ++i) {
    bucket += gradients[i].second;
    if (bucket < GradientBuckets::kBucketBytes && i + 1 < gradients.size()) continue;
    const double hop = network.latency_seconds + static_cast<double>(std::exchange(bucket, 0)) /
                                                     ranks / network.bytes_per_second;
    projection.communication_seconds += 2 * (ranks - 1) * hop;
    link_is_free = std::max(link_is_free, gradients[i].first) + 2 * (ranks - 1) * hop;
  }
  const double alone = profile.step() - profile.communication_seconds();
  projection.exposed_seconds = link_is_free - gradients.back().first;
  projection.step_seconds = alone + projection.exposed_seconds;
  projection.efficiency = alone / projection.step_seconds;
  return projection;
}

}  // namespace tandem::profiler
