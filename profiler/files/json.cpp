#include "profiler/files/json.h"

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/types.h"

namespace tandem::profiler {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 30;
constexpr int kMostDepth = 64;

// The parser's own callback could tell, but takes quadratic time on a large object.
bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMostDepth; ++i) {
    const char letter = text[i];
    if (letter == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      i += letter == '\\' ? 1 : 0;
    } else {
      depth += (letter == '[' || letter == '{' ? 1 : 0) - (letter == ']' || letter == '}' ? 1 : 0);
    }
  }
  return depth > kMostDepth;
}

}  // namespace

Json read_json(const std::filesystem::path& path) {
  return parse_json(MappedFile(path).bytes(), path.string());
}

Json parse_json(std::string_view text, const std::string& name) {
  if (std::ssize(text) > kMostBytes) {
    fail("{} has {}, which is over the limit of {}", name, format_bytes(std::ssize(text)),
         format_bytes(kMostBytes));
  }
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) fail("{} is empty", name);
  if (is_too_deep(text)) fail("{} is nested more than {} deep", name, kMostDepth);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size())
      fail("{} is cut off: its JSON ends early, after {} bytes", name, text.size());
    fail("{} is not JSON in UTF-8: it goes wrong at byte {}", name, error.byte);
  } catch (const Json::out_of_range&) {
    fail("{} holds a number that is too large", name);
  }
}

std::string dump_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tandem::profiler
