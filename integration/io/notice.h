#pragma once

#include <fmt/format.h>

#include <utility>

namespace tandem {

// All the ranks of a job would say the same.
inline bool notices_are_muted = false;

// Tells the user, on stderr, of a choice that was made for them.
template <class... Args>
void notice(fmt::format_string<Args...> message, Args&&... args) {
  if (notices_are_muted) return;
  fmt::print(stderr, "notice: {}\n", fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace tandem
