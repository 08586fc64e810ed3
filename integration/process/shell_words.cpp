#include "integration/process/shell_words.h"

#include <boost/tokenizer.hpp>

#include "runtime/error.h"

namespace tandem {

std::vector<std::string> split_words(const std::string& line) try {
  const boost::escaped_list_separator<char> separator("\\", " \t\r\n", "\"'");
  const boost::tokenizer tokens(line, separator);
  std::vector<std::string> words(tokens.begin(), tokens.end());
  std::erase(words, "");
  return words;
} catch (const boost::escaped_list_error&) {
  fail("in {:?}, a backslash must come before a space, a quote or another backslash", line);
}

}  // namespace tandem
