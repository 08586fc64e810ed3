#include "ops/defs/shape.h"

#include <algorithm>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "tandem/ops.h"

namespace tandem {

Types Reshape::infer(TypeSpan in) const {
  const TensorType out(in[0].dtype(), shape);
  if (out.elements() != in[0].elements()) {
    fail("reshape: {} has {} elements, but {} needs {}", in[0], in[0].elements(),
         format_shape(shape), out.elements());
  }
  if (in[0].layout() != Layout::kRowMajor) fail("reshape: {} is not row-major", in[0]);
  return {out};
}

Tensors Reshape::vjp(const Saved& saved, TensorSpan dy) const {
  return {reshape(dy[0], saved.input_types[0].shape())};
}

Types FitChannels::infer(TypeSpan in) const {
  const TensorType& x = in[0];
  require_rank(kName, "input", x, 4, "[N, C, H, W]");
  require_same_float(kName, in);
  require_channels_last(kName, x);
  return {{x.dtype(), {x.dim(0), channels, x.dim(2), x.dim(3)}, Layout::kChannelsLast}};
}

Tensors FitChannels::vjp(const Saved& saved, TensorSpan dy) const {
  return {apply_one(FitChannels{saved.input_types[0].dim(1)}, {dy[0]})};
}

Tensor reshape(const Tensor& x, Shape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t rest = TensorType(x.dtype(), shape).elements();
    *open = x.type().elements() % rest == 0 ? x.type().elements() / rest : -1;
    if (*open < 0) fail("reshape: {} does not divide into {}", x.type(), format_shape(shape));
  }
  if (shape == x.shape()) return x;
  return apply_one(Reshape{std::move(shape)}, {to_layout(x, Layout::kRowMajor)});
}

}  // namespace tandem
