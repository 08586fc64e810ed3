#include "integration/training/class_names.h"

#include <nlohmann/json.hpp>

#include "runtime/error.h"

namespace tandem {
namespace {

using Json = nlohmann::json;

constexpr const char* kKey = "class_names";

// A folder's name need not be UTF-8, and is then a list of its bytes.
Json encode(const std::string& name) {
  Json text = name;
  if (Json::parse(text.dump(-1, ' ', false, Json::error_handler_t::replace)) == text) return text;
  return std::vector<uint8_t>(name.begin(), name.end());
}

std::string decode(const Json& name) {
  if (name.is_string()) return name;
  const std::vector<uint8_t> bytes = name;
  return {bytes.begin(), bytes.end()};
}

}  // namespace

Metadata metadata_of(const ClassNames& names) {
  if (names.empty()) return {};
  Json list = Json::array();
  for (const std::string& name : names) list.push_back(encode(name));
  return {{kKey, list.dump()}};
}

ClassNames stored_class_names(const SafetensorsReader& file) try {
  ClassNames names;
  if (!file.metadata().contains(kKey)) return names;
  for (const Json& name : Json::parse(file.metadata().at(kKey)).get<Json::array_t>())
    names.push_back(decode(name));
  return names;
} catch (const Json::exception&) {
  fail("{}: its metadata {:?} must be a JSON list of the classes' names, in their order",
       file.path().string(), kKey);
}

}  // namespace tandem
