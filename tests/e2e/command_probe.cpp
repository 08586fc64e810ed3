// Runs many commands in one process, since starting one takes longer than most small cases. Each
// line of stdin is [command, {option: value}], and is answered by [exit code, message].
#include <nlohmann/json.hpp>
#include <tandem/commands.h>

#include <iostream>

namespace {

using Json = nlohmann::ordered_json;

tandem::Failure run_line(const std::string& line) try {
  const Json request = Json::parse(line);
  std::vector<tandem::Option> options;
  for (const auto& [name, value] : request.at(1).items())
    options.emplace_back(name, value.get<std::string>());
  return {tandem::run_command(request.at(0).get<std::string>(), options).code};
} catch (...) {
  return tandem::current_failure();
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    const auto [code, message] = run_line(line);
    std::cout << Json::array({code, message}) << '\n' << std::flush;
  }
} catch (...) {
  return 1;
}
