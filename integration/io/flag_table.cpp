#include "integration/io/flag_table.h"

#include "runtime/text.h"

namespace tandem {
namespace {

std::string plain_name(std::string_view name) {
  std::string plain = lowered(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(plain, '_', '-');
  return plain;
}

}  // namespace

const Flag* find_flag(const FlagTable& table, std::string_view name) {
  const Flag* found = nullptr;
  for (const Flag& flag : table) {
    for (const std::string_view own : split_list(flag.info.names)) {
      if (own == name) return &flag;
      if (plain_name(own) == plain_name(name)) found = &flag;
    }
  }
  return found;
}

std::string apply_flag(const Flag& flag, const std::string& value) {
  const std::string name = flag.info.name();
  try {
    flag.set(value);
  } catch (const InputError& error) {
    fail("{}: {}", name, error.what());
  }
  std::string word = value.empty() ? name : fmt::format("{}={}", name, value);
  if (flag.record != nullptr) flag.record->push_back(word);
  return word;
}

Flag& FlagGroup::text(const std::string& names, const std::string& kind, const std::string& help,
                      Setter set, OptionInfo::Takes takes) const {
  return table_.emplace_back(OptionInfo{names, kind, help, heading_, takes}, std::move(set),
                             record_);
}

Flag& FlagGroup::boolean(const std::string& names, const std::string& help,
                         std::function<void(bool)> set) const {
  return text(
      names, "[yes|no]", help,
      [set = std::move(set)](const std::string& value) {
        set(value.empty() || parse_boolean(value));
      },
      OptionInfo::Takes::kYesOrNo);
}

Flag& FlagGroup::path(const std::string& names, const std::string& help,
                      std::filesystem::path* target) const {
  Flag& flag = text(names, "PATH", help, [target](const std::string& value) {
    if (value.empty()) fail("the path is empty");
    *target = value;
  });
  return target->empty() ? flag : holding(flag, target->string());
}

}  // namespace tandem
