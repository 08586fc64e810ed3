#include "integration/tools/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/text.h"

namespace tandem {

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  std::vector<std::string>& titles = rows_.emplace_back();
  for (const Column& column : columns_) titles.push_back(column.title);
}

void Table::add_row(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = one_line(std::move(cell));
  cells.resize(columns_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::format() const {
  std::vector<size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += columns_[i].align == Align::kLeft ? fmt::format("{:<{}}  ", row[i], widths[i])
                                                : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace tandem
