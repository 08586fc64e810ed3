#pragma once

#include "runtime/swap/space.h"

namespace tandem {

// A file with no name, which only this process can read and which goes when the process does. An
// empty folder means $TMPDIR, or else /var/tmp. Throws InputError if the folder is in memory, or
// cannot be written.
std::shared_ptr<SwapSpace> make_swap_file(std::filesystem::path folder);

}  // namespace tandem
