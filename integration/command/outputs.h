#pragma once

#include "integration/command/arguments.h"

namespace tandem {

// Checks the file of --output, whose format depends on the command. If a binary file is to go to
// stdout, what the command prints goes to stderr from now on. Throws InputError.
void prepare_outputs(const Arguments& arguments);

}  // namespace tandem
