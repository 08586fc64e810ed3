#include "profiler/files/massif_file.h"

#include <charconv>
#include <ranges>

#include "runtime/error.h"

namespace tandem::profiler {
namespace {

int64_t number_after(std::string_view line, std::string_view mark) {
  line.remove_prefix(std::min(line.find(mark) + mark.size(), line.size()));
  int64_t number = 0;
  std::from_chars(line.begin(), line.end(), number);
  return number;
}

}  // namespace

MassifPeak find_massif_peak(std::string_view text) {
  MassifPeak best;
  MassifPeak now;
  int64_t snapshots = 0;
  bool is_in_role = false;
  for (const auto part : std::views::split(text, '\n')) {
    const std::string_view line(part.begin(), part.end());
    if (line.starts_with("snapshot=")) now = {.snapshot = snapshots++};
    if (line.starts_with("mem_heap_B=")) now.heap_bytes = number_after(line, "=");
    const auto names = [&](std::string_view function) {
      return line.find(function) != std::string_view::npos;
    };
    // A line of the tree is indented by its depth. Those that allocate are at depth 1, or in a
    // replay just below a role.
    if (line.starts_with(" n")) {
      is_in_role = names("valgrind::role::");
    } else if (!is_in_role || !line.starts_with("  n")) {
      continue;
    }
    if (names("valgrind::arena_tensor")) now.arena_bytes += number_after(line, ": ");
    if (names("valgrind::pool_tensor")) now.pool_bytes += number_after(line, ": ");
    if (now.tensor_bytes() > best.tensor_bytes()) best = now;
  }
  if (best.tensor_bytes() == 0) fail<Error>("massif's output shows no tensor");
  best.snapshots = snapshots;
  return best;
}

}  // namespace tandem::profiler
