#pragma once

#include "runtime/types.h"

namespace tandem::conv {

// Copies a matrix of f32 or bf16 elements. Steps are the elements from one row to the next.
struct ConvertedCopy {
  struct Side {
    DType dtype;
    int64_t step;
  };
  Side from;
  Side to;

  // `bias`, if not null, is a row of `to`'s type, which is added before the rounding.
  void operator()(const void* source, void* target, int64_t rows, int64_t columns,
                  const void* bias = nullptr) const;
};

}  // namespace tandem::conv
