#include "ops/cpu/conv/converted_copy.h"

#include "ops/cpu/simd/blocks.h"
#include "ops/cpu/simd/halves.h"
#include "runtime/error.h"

namespace tandem::conv {

void ConvertedCopy::operator()(const void* source, void* target, int64_t rows, int64_t columns,
                               Row bias) const {
  const auto move = [&]<class From, class To>(From, To) {
    return simd::MixedMove<From, To>{static_cast<const From*>(source),
                                     from.step,
                                     static_cast<To*>(target),
                                     to.step,
                                     rows,
                                     columns};
  };
  if (from.dtype == DType::kBF16) {
    TANDEM_CHECK(bias.data == nullptr);
    if (to.dtype == DType::kBF16) return simd::copy_halves(move(BFloat16(), BFloat16()));
    return simd::widen(move(BFloat16(), float{}));
  }
  if (to.dtype == DType::kBF16)
    return simd::narrow(move(float{}, BFloat16()), bias.data, bias.dtype);
  simd::copy({static_cast<const float*>(source), from.step, static_cast<float*>(target), to.step,
              rows, columns},
             static_cast<const float*>(bias.data));
}

}  // namespace tandem::conv
