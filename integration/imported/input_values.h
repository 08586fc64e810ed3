// The values of a network's inputs, from a safetensors file that is keyed by their names.
#pragma once

#include "integration/data/dataset.h"
#include "integration/formats/safetensors.h"
#include "integration/imported/network.h"

namespace tandem::imported {

// One array for each input, which points into the file. Any float type suits a float input, and any
// integer type the others. Throws InputError, which names the file and the tensor, for a tensor
// that is missing or holds integers that the model cannot use.
std::vector<Array> read_inputs(const std::shared_ptr<const SafetensorsReader>& file,
                               const Network& network);

// Such arrays with a row for each sample, and the file's "labels", as `ClassifierLayout` packs
// them.
Dataset dataset_of(const SafetensorsReader& file, std::vector<Array> inputs);

}  // namespace tandem::imported
