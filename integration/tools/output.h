// A command's results and its log go to the session's listener.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/session.h"

namespace tandem {

using Json = nlohmann::ordered_json;

template <class... Args>
void say(fmt::format_string<Args...> text, Args&&... args) {
  tell(MessageKind::kText, fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void print_status(fmt::format_string<Args...> text, Args&&... args) {
  tell(MessageKind::kStatus, fmt::format(text, std::forward<Args>(args)...));
}

inline void give_json(const std::string& json) { tell(MessageKind::kJson, json + "\n"); }

// Names need not be UTF-8.
inline void give_versioned(const Json& fields) {
  Json all{{"format_version", 1}};
  all.update(fields);
  give_json(all.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace tandem
