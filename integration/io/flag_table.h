// A flag is one row, which gives its parsing, its help, and its place in reports and checkpoints.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <functional>
#include <variant>

#include "integration/io/flag_values.h"
#include "runtime/error.h"
#include "tandem/commands.h"

namespace tandem {

// Far above any use, and low enough that the product of two counts cannot overflow.
inline constexpr int64_t kMaxCount = 1'000'000'000;
inline constexpr double kMaxNumber = 1e30;

// What depends on a flag. The report lists all but the first kind.
enum class Bearing : uint8_t {
  kNothing,
  kReport,
  // The ranks of a job must agree on it, and on all but the next kind.
  kRanks,
  // A resumed run may change these two, and then rounds differently.
  kOwnRounding,
  kRounding,
  // What is learnt, so a resumed run must repeat it.
  kRecipe,
};

using FlagValue = std::variant<std::monostate, bool, int64_t, uint64_t, float, double, std::string,
                               std::vector<std::string>>;

template <class T>
FlagValue flag_value(const T& value) {
  if constexpr (requires { value.has_value(); }) {
    return value ? flag_value(*value) : FlagValue();
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(value);
  } else {
    return value;
  }
}

struct Flag {
  using Setter = std::function<void(const std::string&)>;

  // A row that was made from a pointer knows its value already.
  void bears_on(Bearing what) { bearing = what; }
  void bears_on(Bearing what, const auto& present) {
    bearing = what;
    value = flag_value(present);
  }

  OptionInfo info;
  Setter set;
  // Unless it is null, "--name=value" is appended here when the flag is given.
  std::vector<std::string>* record = nullptr;
  Bearing bearing = Bearing::kNothing;
  // As it was when the row was made.
  FlagValue value;
};

using FlagTable = std::deque<Flag>;

// Null if there is none. Dashes in front, letter case, and "_" for "-" make no difference.
const Flag* find_flag(const FlagTable& table, std::string_view name);
// Gives the word for it on a command line. Throws InputError, which names the flag.
std::string apply_flag(const Flag& flag, const std::string& value);

// Adds rows under one heading of a command's help. Every value is read by flag_values.h, so that
// all flags accept the same spellings and give the same kind of error.
class FlagGroup {
 public:
  using Setter = Flag::Setter;

  FlagGroup(FlagTable& table, std::string heading, std::vector<std::string>* record = nullptr)
      : table_(table), heading_(std::move(heading)), record_(record) {}

  // A name without dashes is a positional argument.
  Flag& text(const std::string& names, const std::string& kind, const std::string& help, Setter set,
             OptionInfo::Takes takes = OptionInfo::Takes::kLast) const;
  Flag& repeated(const std::string& name, const std::string& kind, const std::string& help,
                 Setter set) const {
    return text(name, kind, help, std::move(set), OptionInfo::Takes::kEach);
  }
  Flag& ordered(const std::string& name, const std::string& kind, const std::string& help,
                Setter set) const {
    return text(name, kind, help, std::move(set), OptionInfo::Takes::kEachInOrder);
  }
  Flag& boolean(const std::string& names, const std::string& help,
                std::function<void(bool)> set) const;
  Flag& path(const std::string& names, const std::string& help,
             std::filesystem::path* target) const;

  template <class Switch>
  Flag& boolean(const std::string& names, const std::string& help, Switch* target) const {
    return holding(boolean(names, help, [target](bool value) { *target = value; }), *target);
  }

  template <class Integer>
  Flag& integer(const std::string& names, const std::string& help, Integer* target, int64_t least,
                int64_t most = kMaxCount) const {
    const auto set = [=](const std::string& value) { *target = parse_integer(value, least, most); };
    return holding(text(names, "N", help, set), *target);
  }

  template <class Number>
  Flag& number(const std::string& names, const std::string& help, Number* target,
               double most = kMaxNumber) const {
    const auto set = [=](const std::string& value) { *target = parse_number(value, 0, most); };
    return holding(text(names, "X", help, set), *target);
  }

 private:
  static Flag& holding(Flag& flag, const auto& value) {
    flag.value = flag_value(value);
    return flag;
  }

  FlagTable& table_;
  std::string heading_;
  std::vector<std::string>* record_;
};

}  // namespace tandem
