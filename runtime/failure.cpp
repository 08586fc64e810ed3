#include "tandem/failure.h"

#include "runtime/error.h"

namespace tandem {

void fail_check(const char* condition, const char* file, int line) {
  fail<Error>("internal error, please report it: {} does not hold at {}:{}", condition, file, line);
}

void Failure::raise() const {
  if (code == ExitCode::kInterrupted) throw Interrupted();
  if (code == ExitCode::kBadInput) throw InputError(message);
  if (code == ExitCode::kOutOfMemory) throw OutOfMemory(message);
  throw Error(message);
}

Failure current_failure() try { throw; } catch (const Interrupted& error) {
  return {ExitCode::kInterrupted, error.what()};
} catch (const InputError& error) {
  return {ExitCode::kBadInput, error.what()};
} catch (const OutOfMemory& error) {
  return {ExitCode::kOutOfMemory, error.what()};
} catch (const std::bad_alloc&) {
  return {ExitCode::kOutOfMemory, "out of memory: try a smaller --batch-size"};
} catch (const std::exception& error) {
  return {ExitCode::kFailed, error.what()};
}

}  // namespace tandem
