#include "integration/command/flag_group.h"

#include <CLI/CLI.hpp>

namespace tandem {

CLI::Option* FlagGroup::text(const std::string& names, const std::string& kind,
                             const std::string& help, Setter set) const {
  const std::string name = names.substr(names.rfind(',') + 1);
  const auto read = [name, set = std::move(set), record = record_](const CLI::results_t& values) {
    for (const std::string& value : values) {
      try {
        set(value);
      } catch (const InputError& error) {
        fail("{}: {}", name, error.what());
      }
      if (record != nullptr)
        record->push_back(value.empty() ? name : fmt::format("{}={}", name, value));
    }
    return true;
  };
  CLI::Option* option =
      app_.add_option(names, CLI::callback_t(read), help)->type_name(kind)->group(heading_);
  return names.starts_with('-') ? option->take_last() : option;
}

void FlagGroup::repeated(const std::string& name, const std::string& kind, const std::string& help,
                         Setter set) const {
  text(name, kind, help, std::move(set))->take_all()->allow_extra_args(!name.starts_with('-'));
}

void FlagGroup::ordered(const std::string& name, const std::string& kind, const std::string& help,
                        Setter set) const {
  text(name, kind, help, std::move(set))->trigger_on_parse();
}

void FlagGroup::boolean(const std::string& names, const std::string& help,
                        std::function<void(bool)> set) const {
  text(names, std::string(kBooleanKind), help, [set = std::move(set)](const std::string& value) {
    set(value.empty() || parse_boolean(value));
  })->expected(0, 1);
}

void FlagGroup::path(const std::string& names, const std::string& help,
                     std::filesystem::path* target) const {
  text(names, "PATH", help, [target](const std::string& value) {
    if (value.empty()) fail("the path is empty");
    *target = value;
  });
}

}  // namespace tandem
