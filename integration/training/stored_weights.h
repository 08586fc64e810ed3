// The values that --weights or --resume gives a network's tensors.
#pragma once

#include "integration/importers/model.h"
#include "integration/importers/model_file.h"
#include "integration/io/safetensors.h"

namespace tandem::imported {

// As `open_model`, but with the tensors that version 1 made of it, if the weights are of those.
// `weights` may be null.
ModelFile open_model_for(const std::filesystem::path& path, const SafetensorsReader* weights);

// The arrays point into the file. It must hold the parameters that the model's file states or
// shows, and the running statistics; any other tensor that it lacks keeps its values. Throws
// InputError, which names the file and the tensor.
Model::StoredValues read_stored_values(const Network& network, const SafetensorsReader& file);

}  // namespace tandem::imported
