#pragma once

#include <cstdio>

#include "arguments.h"

namespace tandem::command {

// Where the results go. Null for nowhere.
struct Streams {
  std::FILE* text = nullptr;
  std::FILE* json = nullptr;
};

// Text makes way for --json, and for a binary file that goes to stdout. Throws InputError if that
// file would not be alone there.
Streams choose_streams(const Request& request);

}  // namespace tandem::command
