#pragma once

#include "runtime/types.h"

namespace tandem::conv {

// Copies a matrix of f32 or bf16 elements. Steps are the elements from one row to the next.
struct ConvertedCopy {
  struct Side {
    DType dtype;
    int64_t step;
  };
  struct Row {
    const void* data;
    DType dtype;
  };
  Side from;
  Side to;

  // A `bias` is f32 or of `to`'s type, and is added before the rounding.
  void operator()(const void* source, void* target, int64_t rows, int64_t columns,
                  Row bias = {}) const;
};

}  // namespace tandem::conv
