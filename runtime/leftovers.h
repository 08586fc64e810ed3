// A process holds a lock on each temporary file and folder of its own. The kernel drops the lock
// however the process ends, so another can tell what a kill has left behind.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "runtime/descriptor.h"

namespace tandem {

// Marks it as in use while the descriptor is open. Returns false if it was taken for a leftover,
// and removed, between its making and this call.
bool mark_in_use(const FileDescriptor& temporary);

// Removes this user's entries of the folder whose names match, and which are not in use.
void remove_leftovers(const std::filesystem::path& folder,
                      const std::function<bool(std::string_view)>& matches);

}  // namespace tandem
