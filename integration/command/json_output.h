#pragma once

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace tandem {

using Json = nlohmann::ordered_json;

// What `--json` prints. Names need not be UTF-8.
inline void print_versioned(const Json& fields) {
  Json all{{"format_version", 1}};
  all.update(fields);
  fmt::print("{}\n", all.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace tandem
