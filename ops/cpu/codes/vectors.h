// Packs and unpacks blocks of a quantised matrix, a vector of groups at a time.
#pragma once

#include "ops/codes/coding.h"

namespace tandem::simd {

// Some of the matrix's rows and columns, as floats. The columns are whole steps of the coding's.
struct CodeBlock {
  int64_t first_row;
  int64_t rows;
  // It has every `row_step`th row.
  int64_t row_step;
  int64_t first_column;
  int64_t columns;
  float* values;
  // The floats from one of its rows to the next.
  int64_t value_step;
};

// `low` and `high` have an entry for each of the matrix's columns.
void widen_bounds(const CodeBlock& block, float* low, float* high);
// The header must be written.
void pack(const Coding& coding, std::byte* pool, uint32_t key, const CodeBlock& block);
void unpack(const Coding& coding, const std::byte* pool, const CodeBlock& block);

}  // namespace tandem::simd
