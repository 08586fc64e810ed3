// The names of the classes, by their numbers, in the metadata of weights, checkpoints and logits.
#pragma once

#include "integration/io/safetensors.h"

namespace tandem {

using ClassNames = std::vector<std::string>;

// No names give no entry.
Metadata metadata_of(const ClassNames& names);
// Empty if the file has none. Throws InputError if they are not a list of names.
ClassNames stored_class_names(const SafetensorsReader& file);

}  // namespace tandem
