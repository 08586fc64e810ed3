// How work ended, for those who pass it on as a number and not as an exception.
#pragma once

#include <cstdint>
#include <string>

namespace tandem {

// The command's.
enum class ExitCode : uint8_t {
  kDone = 0,
  kFailed = 1,
  kBadInput = 2,
  kOutOfMemory = 3,
  kUndecided = 4,
  kInterrupted = 130,
};

struct Failure {
  // Throws the kind of Error that the code stands for.
  [[noreturn]] void raise() const;

  ExitCode code;
  std::string message;
};

// Of the exception that is being handled.
Failure current_failure();

}  // namespace tandem
