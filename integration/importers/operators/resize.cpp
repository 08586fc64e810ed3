// Resizing, one axis after another. Each output is a weighted sum of a few picked entries.
#include <algorithm>
#include <cmath>

#include "integration/importers/operators/table.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostTaps = 256;
// As in ONNX Runtime, a place this close to a half counts as one.
constexpr double kNearlyHalf = 1e-6;
// Up to here an f32 holds every half.
constexpr int64_t kExactInF32 = 1 << 23;

struct Axis {
  int number = 0;
  int64_t inputs = 1;
  int64_t outputs = 1;
  double scale = 1;
  bool has_given_size = false;
  // The part that "tf_crop_and_resize" keeps.
  double start = 0;
  double end = 1;
};

class Resizer {
 public:
  explicit Resizer(const Call& call)
      : call_(call),
        is_old_(call.opset() < 11),
        mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(is_old_ ? "asymmetric"
                         : call.choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                        "tf_crop_and_resize"})) {}

  Values run() const {
    Tensor x = call_.operand(0);
    const std::vector<Axis> axes = plan();
    for (const Axis& axis : axes) {
      if (axis.inputs == axis.outputs && axis.scale == 1 && axis.start == 0 && axis.end == 1)
        continue;
      x = mode_ == "nearest" ? nearest(x, axis) : interpolated(x, axis);
    }
    for (const Axis& axis : axes) {
      if (!crops()) break;
      const Tensor is_inside = along(x, axis, [&](int64_t output) {
        return source(axis, output) >= 0 &&
                       source(axis, output) <= static_cast<double>(axis.inputs - 1)
                   ? 1
                   : 0;
      });
      x = where(
          cast(is_inside, DType::kBool), x,
          full({scalar_type(x.dtype()), {}}, call_.number("extrapolation_value", 0), x.device()));
    }
    return call_.result(x);
  }

 private:
  bool crops() const { return mapping_ == "tf_crop_and_resize"; }

  std::vector<Axis> plan() const {
    const Value& x = call_.input(0);
    std::vector<Axis> axes;
    for (const int number : axes_of(call_.sizes("axes", {}, all_axes(x.rank())), x.rank()))
      axes.push_back({number, x.shape()[number]});
    if (crops()) {
      const std::vector<float> region = call_.numbers("roi", 1).value_or(std::vector<float>());
      require_count("roi", region.size(), 2 * axes.size());
      for (size_t i = 0; i < axes.size(); ++i)
        std::tie(axes[i].start, axes[i].end) = std::pair(region[i], region[axes.size() + i]);
    }
    if (const auto scales = call_.numbers("scales", is_old_ ? 1 : 2)) {
      require_count("scales", scales->size(), axes.size());
      for (size_t i = 0; i < axes.size(); ++i) {
        // In f32, as ONNX infers the shape.
        resize(axes[i], (*scales)[i],
               std::floor(static_cast<float>(axes[i].inputs) * (*scales)[i]));
      }
    } else {
      fit_to_sizes(axes);
    }
    return axes;
  }

  void fit_to_sizes(std::vector<Axis>& axes) const {
    const Shape sizes = call_.sizes("sizes", 3);
    require_count("sizes", sizes.size(), axes.size());
    std::vector<double> scales;
    scales.reserve(axes.size());
    for (size_t i = 0; i < axes.size(); ++i)
      scales.push_back(static_cast<double>(sizes[i]) / static_cast<double>(axes[i].inputs));
    const std::string_view policy =
        call_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    for (size_t i = 0; i < axes.size(); ++i) {
      const double scale = policy == "stretch"      ? scales[i]
                           : policy == "not_larger" ? std::ranges::min(scales)
                                                    : std::ranges::max(scales);
      axes[i].has_given_size = policy == "stretch";
      resize(axes[i], scale, std::round(scale * static_cast<double>(axes[i].inputs)));
    }
  }

  static void resize(Axis& axis, double scale, double outputs) {
    if (!(outputs >= 1 && outputs <= kMostConstantElements)) {
      fail("axis {} would have the size {}, which must be from 1 to 2^28", axis.number, outputs);
    }
    axis.scale = scale;
    axis.outputs = static_cast<int64_t>(outputs);
  }

  // Where an output lies among the inputs.
  template <class Real = double>
  Real source(const Axis& axis, int64_t output) const {
    constexpr Real kHalf = 0.5;
    const auto place = static_cast<Real>(output);
    const auto inputs = static_cast<Real>(axis.inputs);
    const auto outputs = static_cast<Real>(axis.outputs);
    const auto scale = static_cast<Real>(axis.scale);
    if (mapping_ == "asymmetric") return place / scale;
    if (mapping_ == "tf_half_pixel_for_nn") return (place + kHalf) / scale;
    const Real centred = (place + kHalf) / scale - kHalf;
    if (mapping_ == "pytorch_half_pixel") return axis.outputs > 1 ? centred : 0;
    if (mapping_ == "half_pixel_symmetric")
      return centred + inputs / 2 * (1 - outputs / (scale * inputs));
    if (mapping_ == "half_pixel") return centred;
    const auto start = static_cast<Real>(axis.start);
    const auto end = static_cast<Real>(axis.end);
    if (axis.outputs == 1) return crops() ? (start + end) / 2 * (inputs - 1) : 0;
    const bool is_whole = axis.has_given_size || call_.flag(kAlignsWholeOutput);
    return start * (inputs - 1) +
           place * (end - start) * (inputs - 1) / ((is_whole ? outputs : scale * inputs) - 1);
  }

  static int64_t inside(const Axis& axis, double entry) {
    return entry > 0 ? static_cast<int64_t>(std::min(entry, static_cast<double>(axis.inputs - 1)))
                     : 0;
  }

  Tensor along(const Tensor& x, const Axis& axis,
               const std::function<double(int64_t)>& value) const {
    Shape shape(x.type().rank() - axis.number, 1);
    shape[0] = axis.outputs;
    std::vector<double> values(axis.outputs);
    for (int64_t output = 0; output < axis.outputs; ++output) values[output] = value(output);
    return call_.number_table(shape, values);
  }

  Tensor nearest(const Tensor& x, const Axis& axis) const {
    std::string_view rule =
        call_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    if (is_old_) rule = axis.scale < 1 ? "ceil" : "floor";
    return pick(call_, x, axis.number, axis.outputs, [&](int64_t output) {
      // In f32, as in ONNX Runtime and PyTorch: a scale of a third must pick every third entry.
      const double place = axis.inputs < kExactInF32 && axis.outputs < kExactInF32
                               ? source<float>(axis, output)
                               : source(axis, output);
      if (rule == "floor" || rule == "ceil")
        return inside(axis, rule == "floor" ? std::floor(place) : std::ceil(place));
      return inside(axis, rule == "round_prefer_floor" ? std::ceil(place - 0.5 - kNearlyHalf)
                                                       : std::floor(place + 0.5 + kNearlyHalf));
    });
  }

  double filter(double distance) const {
    distance = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - distance, 0.0);
    const double a = call_.number("cubic_coeff_a", -0.75F);
    if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
  }

  Tensor interpolated(const Tensor& x, const Axis& axis) const {
    const double narrowing = call_.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
    const double radius = std::ceil((mode_ == "linear" ? 1 : 2) / narrowing);
    if (2 * radius > kMostTaps)
      fail("each output would take more than {} inputs along axis {}", kMostTaps, axis.number);
    const auto taps = static_cast<int64_t>(2 * radius);
    const bool skips_outside = call_.flag("exclude_outside");
    const auto entry = [&](int64_t output, int64_t tap) {
      return std::floor(source(axis, output)) - radius + 1 + static_cast<double>(tap);
    };
    const auto weight = [&](int64_t output, int64_t tap) {
      const double place = entry(output, tap);
      const bool is_skipped =
          skips_outside && (place < 0 || place >= static_cast<double>(axis.inputs));
      return is_skipped ? 0 : filter((place - source(axis, output)) * narrowing);
    };
    std::vector<double> totals(axis.outputs);
    for (int64_t output = 0; output < axis.outputs; ++output) {
      for (int64_t tap = 0; tap < taps; ++tap) totals[output] += weight(output, tap);
    }
    Tensor result;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Tensor picked = pick(call_, x, axis.number, axis.outputs,
                                 [&](int64_t output) { return inside(axis, entry(output, tap)); });
      const Tensor weights =
          along(x, axis, [&](int64_t output) { return weight(output, tap) / totals[output]; });
      const Tensor term = (is_float(x.dtype()) ? picked : cast(picked, weights.dtype())) * weights;
      result = result.defined() ? result + term : term;
    }
    return result;
  }

  const Call& call_;
  // Upsample, and Resize in opset 10, have only the scales.
  bool is_old_;
  std::string_view mode_;
  std::string_view mapping_;
};

Values resize(const Call& call) { return Resizer(call).run(); }

}  // namespace

Operators resize_operators() {
  return {{"Resize", resize, operands(1, 2, 3)}, {"Upsample", resize, operands(1)}};
}

}  // namespace tandem::imported
