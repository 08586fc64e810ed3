#include "ops/cpu/conv/converted_copy.h"

#include "ops/cpu/kernels.h"
#include "ops/cpu/simd/blocks.h"

namespace tandem::conv {
namespace {

template <class From, class To>
TANDEM_VECTORISED void copy_rows(const ConvertedCopy& copy, const void* source, void* target,
                                 int64_t rows, int64_t columns, const void* bias) {
  const To* __restrict addends = static_cast<const To*>(bias);
  for (int64_t row = 0; row < rows; ++row) {
    const From* __restrict from = static_cast<const From*>(source) + row * copy.from.step;
    To* __restrict to = static_cast<To*>(target) + row * copy.to.step;
    if (bias == nullptr) {
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<To>(static_cast<float>(from[i]));
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      to[i] = static_cast<To>(static_cast<float>(from[i]) + static_cast<float>(addends[i]));
    }
  }
}

}  // namespace

void ConvertedCopy::operator()(const void* source, void* target, int64_t rows, int64_t columns,
                               const void* bias) const {
  if (from.dtype == DType::kBF16 && to.dtype == DType::kBF16) {
    TANDEM_CHECK(bias == nullptr && (from.step | to.step | columns) % 2 == 0);
    simd::copy({static_cast<const float*>(source), from.step / 2, static_cast<float*>(target),
                to.step / 2, rows, columns / 2});
  } else if (from.dtype == DType::kBF16) {
    copy_rows<BFloat16, float>(*this, source, target, rows, columns, bias);
  } else if (to.dtype == DType::kBF16) {
    copy_rows<float, BFloat16>(*this, source, target, rows, columns, bias);
  } else if (bias != nullptr) {
    copy_rows<float, float>(*this, source, target, rows, columns, bias);
  } else {
    simd::copy({static_cast<const float*>(source), from.step, static_cast<float*>(target), to.step,
                rows, columns});
  }
}

}  // namespace tandem::conv
