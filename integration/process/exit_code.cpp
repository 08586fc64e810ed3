#include "integration/process/exit_code.h"

#include "runtime/error.h"

namespace tandem {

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
