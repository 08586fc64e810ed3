// Reads the values of flags. Each throws InputError, saying what it expected.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tandem/types.h"

namespace tandem {

// yes/no, true/false, t/f, y/n or 1/0, in any case.
bool parse_boolean(std::string_view text);
int64_t parse_integer(std::string_view text, int64_t least, int64_t most);
double parse_number(std::string_view text, double least, double most);
// Bytes, from "4096", "512MiB", "8G" or "1.5 GB". KB, MB, GB and TB are powers of 1000; the other
// units are powers of 1024.
int64_t parse_size(std::string_view text);
// The type that convolutions and matrix products run in.
DType parse_precision(std::string_view text);
// Seconds, from "300", "300s", "5 min", "20us" or the like.
double parse_seconds(std::string_view text);
// Bytes a second, from "12.5GB/s", "12.5GB" or "100Gbit/s".
double parse_bandwidth(std::string_view text);
// A fraction, from "2%". A bare number could mean either, and is refused.
double parse_percentage(std::string_view text);
// With the spaces around each item cut off.
std::vector<std::string_view> split_list(std::string_view text, char separator = ',');
// Such as "8,32". Each is at least 1, and counts once.
std::vector<int64_t> parse_counts(std::string_view text, int64_t most);
// Which of the names it is, in any case.
size_t parse_choice(std::string_view text, const std::vector<std::string_view>& names);

}  // namespace tandem
