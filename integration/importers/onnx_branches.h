#pragma once

#include <onnx/onnx_pb.h>

namespace tandem::imported {

// Replaces each If by the nodes of its branches, between gates and a merge. Throws InputError.
void inline_branches(onnx::GraphProto& graph);

}  // namespace tandem::imported
