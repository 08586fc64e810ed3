#include "integration/verify/step_comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/scoped_value.h"
#include "runtime/types.h"

namespace tandem {
namespace {

class Sketcher : public Observer {
 public:
  explicit Sketcher(StepSketches& sketches) : sketches_(sketches) {}

  void launched(const Launch& launch) override {
    throw_if_interrupted();
    for (const auto& [type, tag, data] : launch.outputs) {
      // Masks and pooling indices differ with every near tie. A fault in one shows in a gradient.
      if (tag == nullptr || tag->call < 0 || !is_float(type->dtype())) continue;
      if (host_.size() < type->bytes()) host_.resize(type->bytes());
      launch.device.backend().stream().download(host_.data(), data, type->bytes());
      sketches_.values.try_emplace(
          {tag->call, tag->output},
          SketchedTensor{tag->origin.layer, std::string(tag->op), tag->origin.phase, type->shape(),
                         Sketch(*type, host_.data())});
    }
  }

 private:
  StepSketches& sketches_;
  std::vector<std::byte> host_;
};

std::vector<SketchedTensor> sketch_state(const Module& model) {
  std::vector<SketchedTensor> state;
  for (const auto& [name, tensor] : model.buffers()) {
    state.push_back({name, "change", Phase::kForward, tensor.shape(), Sketch(tensor)});
  }
  for (const auto& [name, tensor] : model.parameters()) {
    state.push_back({name, "change", Phase::kUpdate, tensor.shape(), Sketch(tensor)});
  }
  return state;
}

// A gradient that is zero in exact arithmetic, as that of attention's key bias is, holds only the
// rounding of larger ones.
void allow_for_cancelling(auto&& tensors, Phase phase) {
  constexpr double kNegligible = 1e-6;
  double largest = 0;
  for (const SketchedTensor& tensor : tensors) {
    if (tensor.phase == phase && std::isfinite(tensor.sketch.norm()))
      largest = std::max(largest, tensor.sketch.norm());
  }
  for (SketchedTensor& tensor : tensors) {
    if (tensor.phase == phase) tensor.rounding = std::max(tensor.rounding, kNegligible * largest);
  }
}

double relative_difference(const SketchedTensor& a, const SketchedTensor& b) {
  const double distance = (a.sketch - b.sketch).norm();
  if (!std::isfinite(distance)) return std::numeric_limits<double>::infinity();
  const double excess = distance - std::max(a.rounding, b.rounding);
  return excess > 0 ? excess / std::max(a.sketch.norm(), b.sketch.norm()) : 0;
}

void compare_tensors(const SketchedTensor& a, const SketchedTensor& b, const Tolerances& tolerances,
                     StepComparison& comparison) {
  const bool is_forward = a.phase == Phase::kForward;
  const Difference difference{a.layer,
                              a.op,
                              a.phase,
                              a.shape,
                              relative_difference(a, b),
                              is_forward ? tolerances.forward : tolerances.backward};
  auto& largest = is_forward ? comparison.largest_forward : comparison.largest_backward;
  if (!largest || difference.size > largest->size) largest = difference;
  if (!comparison.first_mismatch && difference.size > difference.tolerance) {
    comparison.first_mismatch = difference;
  }
}

}  // namespace

StepSketches sketch_step(const Module& model, const std::function<void()>& step) {
  StepSketches sketches;
  const std::vector<SketchedTensor> before = sketch_state(model);
  {
    Sketcher sketcher(sketches);
    const ScopedValue observing(current_observer(), &sketcher);
    step();
  }
  sketches.changes = sketch_state(model);
  for (size_t i = 0; i < before.size(); ++i) {
    SketchedTensor& change = sketches.changes[i];
    change.rounding = 2 * std::numeric_limits<float>::epsilon() * change.sketch.norm();
    change.sketch = change.sketch - before[i].sketch;
  }
  allow_for_cancelling(std::views::values(sketches.values), Phase::kBackward);
  allow_for_cancelling(std::views::values(sketches.values), Phase::kUpdate);
  allow_for_cancelling(sketches.changes, Phase::kUpdate);
  return sketches;
}

StepComparison compare_steps(const StepSketches& a, const StepSketches& b,
                             const Tolerances& tolerances) {
  StepComparison comparison;
  for (const auto& [tag, value] : a.values) {
    const auto other = b.values.find(tag);
    if (other == b.values.end() || other->second.shape != value.shape) continue;
    compare_tensors(value, other->second, tolerances, comparison);
    ++comparison.values_compared;
  }
  TANDEM_CHECK(a.changes.size() == b.changes.size());
  for (size_t i = 0; i < a.changes.size(); ++i) {
    compare_tensors(a.changes[i], b.changes[i], tolerances, comparison);
    ++comparison.changes_compared;
  }
  return comparison;
}

}  // namespace tandem
