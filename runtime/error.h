#pragma once

#include <fmt/format.h>

#include <string_view>

#include "tandem/types.h"

namespace tandem {

template <class Exception = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Exception(fmt::vformat(message.get(), fmt::make_format_args(args...)));
}

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

// For Tandem's own bugs, in every build type. Bad input calls `fail`.
#define TANDEM_CHECK(condition) \
  ((condition) ? void() : ::tandem::fail_check(#condition, __FILE__, __LINE__))

// Tells the session's listener.
void warn(std::string_view message);

// Long work polls whether its session has been cancelled.
bool interrupt_requested();
void throw_if_interrupted();

}  // namespace tandem
