#pragma once

#include <tandem/commands.h>

namespace tandem::command {

struct Request {
  // The last value of the flag, if it is given.
  std::optional<std::string> value_of(std::string_view name) const;

  std::string command;
  std::vector<Option> options;
};

// Only splits the line into flags and values, which the library then reads. Returns nothing after
// printing the help or the version, and throws InputError for bad usage.
std::optional<Request> parse_command_line(const std::vector<std::string>& command_line);

}  // namespace tandem::command
