// All that the `tandem` program does, by the names of its commands and flags:
//
//   const CommandResult plan = run_command("plan", {{"model", "resnet50"}, {"batch_size", 32}});
//   plan.number("/planned_bytes");
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tandem/compile.h"
#include "tandem/failure.h"

namespace tandem {

// A flag, such as "batch_size" or "--batch-size", with its value as the command line would give it.
// A positional argument goes by its name in the help, such as "file".
struct Option {
  Option(std::string name, std::string value) : name(std::move(name)), value(std::move(value)) {}
  Option(std::string name, std::integral auto value)
      : Option(std::move(name), std::to_string(value)) {}
  Option(std::string name, double value);

  std::string name;
  std::string value;
};

struct CommandResult {
  // From the JSON, by a pointer such as "/memory/peak_bytes". Throws InputError if none is there.
  double number(const std::string& pointer) const;

  // Not kDone for a verdict, such as that of --fail-over, or for a run that stopped and saved.
  ExitCode code = ExitCode::kDone;
  // What the command prints, without and with --json.
  std::string text;
  std::string json;
};

// It has its own memory, and the current session's listener, caches, cancellation and number of
// threads. Options take effect in their order. Failures throw.
//
// Only a program that is the command gives its `command_line`. Its ranks are then started with that
// line and share its terminal, and start-up is timed from the start of the process.
CommandResult run_command(std::string_view command, const std::vector<Option>& options,
                          const std::vector<std::string>& command_line = {});

// From `train`'s flags for the mode and for memory. The default mode is jit.
CompileOptions compile_options(const std::vector<Option>& options);

struct CommandInfo {
  std::string name;
  std::string help;
};

std::vector<CommandInfo> list_commands();

struct OptionInfo {
  enum class Takes : uint8_t {
    kLast,
    kEach,
    // Its order among all such flags matters too.
    kEachInOrder,
    // An empty value means yes.
    kYesOrNo,
  };

  // The last of `names`.
  std::string name() const { return names.substr(names.rfind(',') + 1); }

  // Such as "-b,--batch-size". One without dashes is positional.
  std::string names;
  // Such as "N" or "PATH".
  std::string kind;
  std::string help;
  // Empty for one that the help leaves out.
  std::string heading;
  Takes takes = Takes::kLast;
};

std::vector<OptionInfo> list_options(std::string_view command);

// Empty unless it is yes/no, true/false, t/f, y/n or 1/0, in any case.
std::optional<bool> yes_or_no(std::string_view text);

}  // namespace tandem
