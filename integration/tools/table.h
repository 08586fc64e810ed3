#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tandem {

// Text in aligned columns.
class Table {
 public:
  enum class Align : uint8_t { kLeft, kRight };
  struct Column {
    std::string title;
    Align align = Align::kRight;
  };

  explicit Table(std::vector<Column> columns);

  // A row may be short of cells. Control characters are shown escaped, so a row stays one line.
  void add_row(std::vector<std::string> cells);
  std::string format() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

inline constexpr auto kLeft = Table::Align::kLeft;

}  // namespace tandem
