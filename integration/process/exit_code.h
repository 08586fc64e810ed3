#pragma once

#include <cstdint>
#include <string>

namespace tandem {

enum class ExitCode : uint8_t {
  kDone = 0,
  kFailed = 1,
  kBadInput = 2,
  kOutOfMemory = 3,
  kUndecided = 4,
  kInterrupted = 130,
};

struct Failure {
  ExitCode code;
  std::string message;
};

// Of the exception that is being handled.
Failure current_failure();

}  // namespace tandem
