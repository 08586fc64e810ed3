#pragma once

#include "ops/core/op.h"

namespace tandem {

// The bytes that an op reads and writes: its operands', but for those that it only takes a part of.
int64_t bytes_moved(const Op& op, TypeSpan in, TypeSpan out);

}  // namespace tandem
