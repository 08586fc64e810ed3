#pragma once

#include <onnx/onnx_pb.h>

namespace tandem::imported {

// Puts each call of the model's own functions in its place. Throws InputError past the limits of
// size and depth, and the ONNX library's exceptions for a function that is not valid.
void inline_functions(onnx::ModelProto& model);

inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace tandem::imported
