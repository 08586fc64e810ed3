// What a network's inputs ask of the files that give their values.
#pragma once

#include "integration/data/dataset.h"
#include "integration/importers/network.h"
#include "integration/io/safetensors.h"

namespace tandem::imported {

DataRequest data_request_of(const Network& network);

// One array for each input, which points into a file that is keyed by their names. Throws
// InputError, which names the file and the tensor, for a tensor that is missing or does not suit.
std::vector<Array> read_inputs(const std::shared_ptr<const SafetensorsReader>& file,
                               const Network& network);

}  // namespace tandem::imported
