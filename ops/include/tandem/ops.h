// The operations on tensors. Each runs at once, or is recorded inside a function being compiled.
// Bad shapes and types throw InputError.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tandem/tensor.h"

namespace tandem {

Tensor full(const TensorType& type, float value, Device device = {});
// The same seed gives the same values, on every device and in every layout.
Tensor random_normal(const TensorType& type, uint64_t seed, float deviation = 1,
                     Device device = {});
Tensor random_uniform(const TensorType& type, uint64_t seed, float low, float high,
                      Device device = {});

// To any type. An integer wraps, a float is cut towards zero, and whatever is not 0 is true.
Tensor cast(const Tensor& x, DType dtype);
Tensor to_layout(const Tensor& x, Layout layout);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
// One size may be -1, which stands for whatever is left.
Tensor reshape(const Tensor& x, Shape shape);

// Element-wise ops broadcast as NumPy's do, and give the widest type among their operands that
// have an axis. A NaN always comes through. Integers are exact, wrap as their type does, and are
// divided towards zero, which gives 0 for a divisor of 0. They must have one type.
Tensor operator-(const Tensor& x);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& a, float b);
Tensor operator-(const Tensor& a, float b);
Tensor operator*(const Tensor& a, float b);
Tensor operator/(const Tensor& a, float b);
Tensor operator+(float a, const Tensor& b);
Tensor operator-(float a, const Tensor& b);
Tensor operator*(float a, const Tensor& b);
Tensor operator/(float a, const Tensor& b);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor relu(const Tensor& x);
// These two give bool tensors, and take operands of different types.
Tensor greater(const Tensor& a, const Tensor& b);
Tensor equal(const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);

// Reductions give f32 for f32, bf16, f16, u8 and bool, and keep any other type. Those integers have
// no mean. A negative axis counts from the end.
enum class KeepDims : uint8_t { kNo, kYes };
Tensor sum(const Tensor& x, const std::vector<int>& axes, KeepDims keep = KeepDims::kNo);
Tensor mean(const Tensor& x, const std::vector<int>& axes, KeepDims keep = KeepDims::kNo);
Tensor max(const Tensor& x, const std::vector<int>& axes, KeepDims keep = KeepDims::kNo);
// Over all the axes.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);

// [M, K] times [K, N].
Tensor matmul(const Tensor& a, const Tensor& b);
// `x` is [N, in] and `weight` is [out, in]. `bias` is [out], or undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

// Height, then width.
using Size2d = std::array<int64_t, 2>;
// Top, left, bottom, right.
using Padding2d = std::array<int64_t, 4>;

struct ConvOptions {
  Size2d stride{1, 1};
  Padding2d padding{};
  Size2d dilation{1, 1};
  int64_t groups = 1;
};
// `x` is [N, C, H, W] and `weight` is [out, C / groups, kH, kW]. `bias` is [out], or undefined.
// Convolution, pooling and batch norm work channels-last, and convert any other operand first.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

struct PoolOptions {
  Size2d window{2, 2};
  Size2d stride{2, 2};
  Padding2d padding{};
  // Keeps a last window that only partly fits, if it starts inside the input.
  bool ceil_mode = false;
  // Whether an average divides by the padded cells too.
  bool count_padding = true;
};
Tensor max_pool2d(const Tensor& x, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const PoolOptions& options = {});

// Batch norm treats axis 1 as the channels. All the per-channel tensors are f32 [C].
struct BatchNormResult {
  Tensor output;
  // The batch's statistics. The variance is the biased one, and no gradient flows through either.
  Tensor mean;
  Tensor variance;
};
BatchNormResult batch_norm_training(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                    float epsilon = 1e-5F);
Tensor batch_norm_inference(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& mean, const Tensor& variance, float epsilon = 1e-5F);

Tensor log_softmax(const Tensor& x, int axis);
inline constexpr int64_t kIgnoredLabel = -100;

// The mean loss over the labels that are not ignored, or 0 if all are. `labels` is i64, in the
// shape of `logits` without the axis of the classes. Any other label outside the classes makes it
// NaN.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, float label_smoothing = 0,
                     int class_axis = 1);
// These three are means over all the elements, and their operands have one shape.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets);
Tensor mse_loss(const Tensor& x, const Tensor& targets);
Tensor l1_loss(const Tensor& x, const Tensor& targets);

}  // namespace tandem
