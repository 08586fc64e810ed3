#include "arguments.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <tandem/session.h>

namespace tandem::command {
namespace {

using Takes = OptionInfo::Takes;

// The words after the program's name, starting with a command or a request for help.
std::vector<std::string> words_of(const std::vector<std::string>& command_line) {
  if (command_line.size() < 2 || command_line[1] == "help") return {"--help"};
  std::vector<std::string> words(command_line.begin() + 1, command_line.end());
  const std::string first = words.front();
  if (first.starts_with('-') && first != "-h" && first != "--help" && first != "--version")
    words.insert(words.begin(), "train");
  return words;
}

void add_option(CLI::App& app, const OptionInfo& info, std::vector<Option>& given) {
  const auto read = [name = info.name(), &given](const CLI::results_t& values) {
    for (const std::string& value : values) given.emplace_back(name, value);
    return true;
  };
  CLI::Option* option = app.add_option(info.names, CLI::callback_t(read), info.help)
                            ->type_name(info.kind)
                            ->group(info.heading);
  const bool is_positional = !info.names.starts_with('-');
  if (!is_positional) option->take_last();
  if (info.takes == Takes::kEach) option->take_all()->allow_extra_args(is_positional);
  if (info.takes == Takes::kEachInOrder) option->trigger_on_parse();
  if (info.takes == Takes::kYesOrNo) option->expected(0, 1);
}

// CLI11 would read "-t 10" as -t with the value " 10", and take the file after a boolean flag for
// that flag's value.
void disambiguate(std::vector<std::string>& words, const CLI::App& command) {
  const auto is_positional = [](const CLI::Option* option) { return option->get_positional(); };
  if (command.get_options(is_positional).empty()) return;
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    std::string& word = words[i];
    const size_t space = word.find(' ');
    const CLI::Option* option =
        word.starts_with('-') ? command.get_option_no_throw(word.substr(0, space)) : nullptr;
    if (option == nullptr) continue;
    if (space != std::string::npos) {
      word.replace(space, 1, word.starts_with("--") ? "=" : "");
    } else if (option->get_expected_min() == 0 && option->get_expected_max() == 1 &&
               i + 1 < words.size() && !yes_or_no(words[i + 1])) {
      word += "=yes";
    }
  }
}

}  // namespace

std::optional<std::string> Request::value_of(std::string_view name) const {
  const auto found = std::ranges::find(options.rbegin(), options.rend(), name, &Option::name);
  return found == options.rend() ? std::nullopt : std::optional(found->value);
}

std::optional<Request> parse_command_line(const std::vector<std::string>& command_line) {
  std::vector<std::string> words = words_of(command_line);
  Request request{words.front()};
  CLI::App app("Trains and runs models in eager, static, fast-run and JIT modes.", "tandem");
  app.footer("`tandem COMMAND --help` lists a command's flags.");
  app.set_version_flag("--version", fmt::format("tandem {}", version()));
  app.require_subcommand(1);
  for (const auto& [name, help] : list_commands())
    app.add_subcommand(name, help)->footer("Defaults are in brackets.");
  if (!request.command.starts_with('-')) {
    const std::vector<OptionInfo> options = list_options(request.command);
    CLI::App& subcommand = *app.get_subcommand(request.command);
    for (const OptionInfo& info : options) add_option(subcommand, info, request.options);
    disambiguate(words, subcommand);
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& asked) {
    app.exit(asked);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError(
        fmt::format("{}\n`tandem {} --help` lists the flags.", error.what(), words.front()));
  }
  return request;
}

}  // namespace tandem::command
