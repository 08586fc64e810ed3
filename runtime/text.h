#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <string>

namespace tandem {

// Only ASCII's letters change.
inline std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& letter : result)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

// Text with a control character is quoted and escaped, so it cannot pass for output of our own.
inline std::string one_line(std::string text) {
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  return std::ranges::any_of(text, is_control) ? fmt::format("{:?}", text) : text;
}

}  // namespace tandem
