#pragma once

#include <string>
#include <vector>

namespace tandem {

// Splits at white space, but not inside quotes or after a backslash. Throws InputError.
std::vector<std::string> split_words(const std::string& line);

}  // namespace tandem
