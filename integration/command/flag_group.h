#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "integration/io/flag_values.h"
#include "runtime/error.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace tandem {

// Far above any use, and low enough that the product of two counts cannot overflow.
inline constexpr int64_t kMaxCount = 1'000'000'000;
inline constexpr double kMaxNumber = 1e30;
inline constexpr std::string_view kBooleanKind = "[yes|no]";

// Adds flags to one heading of a command's help. CLI11 only splits the line: every value is read by
// flag_values.h, so that all flags accept the same spellings and give the same kind of error.
class FlagGroup {
 public:
  using Setter = std::function<void(const std::string&)>;

  // Each flag that is given is also appended to `record`, unless that is null.
  FlagGroup(CLI::App& app, std::string heading, std::vector<std::string>* record = nullptr)
      : app_(app), heading_(std::move(heading)), record_(record) {}

  // A name without dashes is a positional argument.
  CLI::Option* text(const std::string& names, const std::string& kind, const std::string& help,
                    Setter set) const;
  // Sets each of its values, and not only the last.
  void repeated(const std::string& name, const std::string& kind, const std::string& help,
                Setter set) const;
  // Likewise, and in the order of the line among all such flags.
  void ordered(const std::string& name, const std::string& kind, const std::string& help,
               Setter set) const;
  void boolean(const std::string& names, const std::string& help,
               std::function<void(bool)> set) const;
  void path(const std::string& names, const std::string& help, std::filesystem::path* target) const;

  template <class Flag>
  void boolean(const std::string& names, const std::string& help, Flag* target) const {
    boolean(names, help, [target](bool value) { *target = value; });
  }

  template <class Integer>
  void integer(const std::string& names, const std::string& help, Integer* target, int64_t least,
               int64_t most = kMaxCount) const {
    text(names, "N", help,
         [=](const std::string& value) { *target = parse_integer(value, least, most); });
  }

  template <class Number>
  void number(const std::string& names, const std::string& help, Number* target,
              double most = kMaxNumber) const {
    text(names, "X", help,
         [=](const std::string& value) { *target = parse_number(value, 0, most); });
  }

 private:
  CLI::App& app_;
  std::string heading_;
  std::vector<std::string>* record_;
};

}  // namespace tandem
