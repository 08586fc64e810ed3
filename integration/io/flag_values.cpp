#include "integration/io/flag_values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "runtime/error.h"
#include "runtime/text.h"
#include "tandem/commands.h"

namespace tandem {
namespace {

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, lowered(text)) != words.end();
}

// Removes the number from the front of `text`.
template <class Number>
std::optional<Number> take_number(std::string_view& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc()) return std::nullopt;
  text = {end, text.end()};
  return value;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// A finite number of at least 0, if there is one, and the unit after it.
std::pair<std::optional<double>, std::string_view> split_quantity(std::string_view text) {
  std::optional<double> count = take_number<double>(text);
  if (count && (!std::isfinite(*count) || *count < 0)) count.reset();
  return {count, trimmed(text)};
}

std::optional<double> bytes_in_unit(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string suffix = unit.substr(1);
  if (power == std::string_view::npos || !is_one_of(suffix, {"", "ib", "b"})) return std::nullopt;
  return std::pow(suffix == "b" ? 1000 : 1024, power + 1);
}

}  // namespace

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> items;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    items.push_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

bool parse_boolean(std::string_view text) {
  const std::optional<bool> answer = yes_or_no(text);
  if (!answer) fail("expected yes or no, not {:?}", text);
  return *answer;
}

std::optional<bool> yes_or_no(std::string_view text) {
  if (is_one_of(text, {"yes", "true", "t", "y", "1"})) return true;
  if (is_one_of(text, {"no", "false", "f", "n", "0"})) return false;
  return std::nullopt;
}

size_t parse_choice(std::string_view text, const std::vector<std::string_view>& names) {
  const auto found = std::ranges::find(names, lowered(text));
  if (found == names.end()) fail("expected one of {}, not {:?}", fmt::join(names, ", "), text);
  return found - names.begin();
}

int64_t parse_integer(std::string_view text, int64_t least, int64_t most) {
  std::string_view rest = text;
  const std::optional<int64_t> value = take_number<int64_t>(rest);
  if (!value || !rest.empty() || *value < least || *value > most) {
    fail("expected a whole number from {} to {}, not {:?}", least, most, text);
  }
  return *value;
}

double parse_number(std::string_view text, double least, double most) {
  std::string_view rest = text;
  const std::optional<double> value = take_number<double>(rest);
  if (!value || !rest.empty() || std::isnan(*value) || *value < least || *value > most) {
    fail("expected a number from {} to {}, not {:?}", least, most, text);
  }
  return *value;
}

int64_t parse_size(std::string_view text) {
  constexpr double kLargest = 0x1p60;
  const auto [count, name] = split_quantity(text);
  const std::optional<double> unit = bytes_in_unit(lowered(name));
  if (!count || !unit || *count * *unit > kLargest) {
    fail("expected a size such as 512MiB, 8G or 1.5 GB, not {:?}", text);
  }
  return std::llround(*count * *unit);
}

DType parse_precision(std::string_view text) {
  if (is_one_of(text, {"fp32", "float32"})) return DType::kF32;
  if (is_one_of(text, {"bf16", "bfloat16"})) return DType::kBF16;
  if (is_one_of(text, {"fp16", "float16"})) return DType::kF16;
  fail("expected fp32, bf16 or fp16, not {:?}", text);
}

double parse_seconds(std::string_view text) {
  static const std::map<std::string, double> kUnits{{"", 1},      {"s", 1},     {"ms", 1e-3},
                                                    {"us", 1e-6}, {"µs", 1e-6}, {"ns", 1e-9},
                                                    {"m", 60},    {"min", 60},  {"h", 3600}};
  const auto [count, unit] = split_quantity(text);
  if (!count || !kUnits.contains(lowered(unit)))
    fail("expected a time such as 300s, 5min or 20us, not {:?}", text);
  return *count * kUnits.at(lowered(unit));
}

double parse_bandwidth(std::string_view text) {
  auto [count, unit] = split_quantity(text);
  if (unit.ends_with("/s") || unit.ends_with("ps")) unit.remove_suffix(2);
  // Networks are sold by the bit, so here the case of the B matters.
  const bool is_bits = unit.ends_with("b") || unit.ends_with("bit");
  if (unit.ends_with("bit")) unit.remove_suffix(2);
  const std::optional<double> size = bytes_in_unit(lowered(unit));
  if (!count || *count == 0 || !size)
    fail("expected a rate such as 12.5GB/s or 100Gbit/s, not {:?}", text);
  return *count * *size / (is_bits ? 8 : 1);
}

double parse_percentage(std::string_view text) {
  const auto [count, unit] = split_quantity(text);
  if (!count || (unit != "%" && (*count != 0 || !unit.empty())))
    fail("expected a percentage such as 2%, not {:?}", text);
  return *count / 100;
}

std::vector<int64_t> parse_counts(std::string_view text, int64_t most) {
  std::vector<int64_t> counts;
  for (const std::string_view item : split_list(text)) {
    const int64_t count = parse_integer(item, 1, most);
    if (std::ranges::count(counts, count) == 0) counts.push_back(count);
  }
  return counts;
}

}  // namespace tandem
