#include "outputs.h"

#include <sys/stat.h>
#include <tandem/types.h>
#include <unistd.h>

#include <algorithm>

namespace tandem::command {
namespace {

// A terminal or /dev/null keeps no bytes, so text cannot spoil them.
bool is_kept_by_stdout(const std::string& path) {
  struct stat file{};
  struct stat out{};
  return stat(path.c_str(), &file) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
         !S_ISCHR(out.st_mode) && file.st_dev == out.st_dev && file.st_ino == out.st_ino;
}

}  // namespace

Streams choose_streams(const Request& request) {
  const auto count_on_stdout = [&](std::initializer_list<const char*> flags) {
    return std::ranges::count_if(flags, [&](const char* flag) {
      return is_kept_by_stdout(request.value_of(flag).value_or(""));
    });
  };
  const std::optional<std::string> json = request.value_of("--json");
  const bool wants_json = json && yes_or_no(*json).value_or(true);
  const auto binaries = count_on_stdout({"--save", "--checkpoint", "--save-logits", "--output"});
  if (binaries > 1 || (binaries > 0 && (wants_json || count_on_stdout({"--report", "--dump-prof",
                                                                       "--dump-trace"}) > 0))) {
    throw InputError(
        "a file that goes to stdout must be alone there: give the other output a path, and leave "
        "out --json");
  }
  if (!wants_json) return {.text = binaries > 0 ? stderr : stdout};
  const bool takes_long = request.command == "train" || request.command == "sweep";
  return {.text = takes_long ? stderr : nullptr, .json = stdout};
}

}  // namespace tandem::command
