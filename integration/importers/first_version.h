// Brings what version 1 of the model files and checkpoints stored up to date.
//
// That version gave each further reader of a uniform vector a copy of its own, named "NAME#2" and
// so on, and trained every batch norm.
#pragma once

#include <functional>

#include "integration/importers/network.h"

namespace tandem::imported {

// Makes the network of such a .tdm file that of the ONNX file which it came from. It comes before
// `complete`.
void upgrade_first_version(Network& network);

// Says whether a file of weights holds a name. An empty one stands for no such file.
using IsStored = std::function<bool(const std::string&)>;

// Gives an ONNX file's network the tensors that version 1 made of it, as far as stored weights show
// them. It comes before `complete`.
void part_copies_as_stored(Network& network, const IsStored& is_stored);

// For a run that goes on as it began.
void train_every_batch_norm(Network& network);

}  // namespace tandem::imported
