#include "integration/process/own_command.h"

#include <dlfcn.h>

#include "runtime/error.h"
#include "runtime/session.h"

namespace tandem {

std::filesystem::path own_command() {
  if (const auto& chosen = current_session().common->command; !chosen.empty()) return chosen;
  Dl_info library{};
  TANDEM_CHECK(dladdr(reinterpret_cast<void*>(&own_command), &library) != 0);
  std::filesystem::path path =
      std::filesystem::path(library.dli_fname).parent_path() / "../bin/tandem";
  if (!std::filesystem::exists(path))
    fail<Error>("{} is missing: name the `tandem` program in SessionOptions", path.string());
  return path;
}

std::string error_in(std::string_view log) {
  constexpr std::string_view kMark = "error: ";
  const size_t start = log.find(kMark);
  if (start == std::string_view::npos) return {};
  log.remove_prefix(start + kMark.size());
  return std::string(log.substr(0, log.find_last_not_of('\n') + 1));
}

}  // namespace tandem
