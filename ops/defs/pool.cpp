#include "ops/defs/pool.h"

#include <algorithm>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"

namespace tandem {
namespace {

constexpr int64_t kMostCellsForMax = 256;
constexpr int64_t kLargestPoolOption = 1 << 20;

Tensor pool(Pooling pooling, const Tensor& x, const PoolOptions& options) {
  return apply_one(Pool{pooling, options}, {to_layout(x, Layout::kChannelsLast)});
}

}  // namespace

Types Pool::infer(TypeSpan in) const {
  const TensorType& x = in[0];
  require_rank(name(), "input", x, 4, "[N, C, H, W]");
  require_same_float(name(), in);
  require_channels_last(name(), x);

  Shape shape{x.dim(0), x.dim(1)};
  for (const int side : {0, 1}) {
    const int64_t window = options.window[side];
    const int64_t stride = options.stride[side];
    const int64_t before = options.padding[side];
    const int64_t after = options.padding[2 + side];
    if (stride < 1 || std::min(before, after) < 0 || std::max(before, after) >= window ||
        std::max(window, stride) > kLargestPoolOption) {
      fail(
          "{}: window {} and stride {} must be between 1 and {}, and padding {} must be at least "
          "0 and less than the window",
          name(), options.window, options.stride, kLargestPoolOption, options.padding);
    }
    const int64_t slack = before + x.dim(2 + side) + after - window;
    const int64_t reach = slack + (options.ceil_mode ? stride - 1 : 0);
    if (reach < 0) fail("{}: input {} is smaller than the window {}", name(), x, options.window);
    int64_t count = reach / stride + 1;
    if ((count - 1) * stride >= before + x.dim(2 + side)) --count;
    shape.push_back(count);
  }

  const TensorType output(x.dtype(), shape, Layout::kChannelsLast);
  if (pooling == Pooling::kAverage) return {output};
  if (options.window[0] * options.window[1] > kMostCellsForMax) {
    fail("{}: the window {} has more than {} cells. For a whole image, use max over axes 2 and 3.",
         name(), options.window, kMostCellsForMax);
  }
  return {output, output.with(DType::kU8)};
}

Tensors Pool::vjp(const Saved& saved, TensorSpan dy) const {
  Tensors inputs{dy[0]};
  if (pooling == Pooling::kMax) inputs.push_back(saved.outputs[1]);
  return apply_op(PoolGrad{*this, saved.input_types[0]}, std::move(inputs));
}

Types PoolGrad::infer(TypeSpan in) const {
  const Types outputs = forward.infer({&input, 1});
  if (!std::ranges::equal(in, outputs)) {
    fail("{}: got {}, but the outputs were {}", name(), fmt::join(in, ", "),
         fmt::join(outputs, ", "));
  }
  return {input};
}

Tensor max_pool2d(const Tensor& x, const PoolOptions& options) {
  return pool(Pooling::kMax, x, options);
}

Tensor avg_pool2d(const Tensor& x, const PoolOptions& options) {
  return pool(Pooling::kAverage, x, options);
}

}  // namespace tandem
