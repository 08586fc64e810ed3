// A safetensors file of a model's inputs and `labels`, used as it is.
#pragma once

#include "integration/data/dataset.h"
#include "integration/io/safetensors.h"

namespace tandem {

Dataset open_tensor_file(const std::filesystem::path& path, const DataRequest& request);

// Any float type suits a float input, and any integer type the others, if each value fits. Throws
// InputError, which names the file and the tensor.
void require_suitable(const SafetensorsReader& file, const std::string& tensor,
                      const WantedInput& input);

}  // namespace tandem
