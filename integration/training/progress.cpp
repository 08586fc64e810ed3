#include "integration/training/progress.h"

#include <limits>

namespace tandem {
namespace {

double ratio(double total, double count) {
  return count > 0 ? total / count : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace

double PassTotals::loss() const { return ratio(loss_sum, targets); }
double PassTotals::top1() const { return ratio(top1_hits, targets); }
double PassTotals::top5() const { return ratio(top5_hits, targets); }
double PassTotals::images_per_second() const { return ratio(timed_images, timed_seconds); }

void PassTotals::add(const PassTotals& other) {
  images += other.images;
  targets += other.targets;
  loss_sum += other.loss_sum;
  top1_hits += other.top1_hits;
  top5_hits += other.top5_hits;
}

}  // namespace tandem
