#include "integration/training/step_tally.h"

#include <zlib.h>

#include <array>

#include "runtime/error.h"

namespace tandem {

StepTally tally_step(Team& team, const PassTotals& own, double seconds, double held_seconds) {
  enum Column : uint8_t {
    kImages,
    kTargets,
    kLossSum,
    kTop1,
    kTop5,
    kInterrupted,
    kSeconds,
    kHeld
  };
  const auto rows = team.gather(
      std::array{static_cast<double>(own.images), static_cast<double>(own.targets), own.loss_sum,
                 static_cast<double>(own.top1_hits), static_cast<double>(own.top5_hits),
                 interrupt_requested() ? 1.0 : 0.0, seconds, held_seconds});
  StepTally tally{.seconds = rows[0][kSeconds]};
  for (const std::vector<double>& row : rows) {
    const auto count = [&](Column column) { return static_cast<int64_t>(row[column]); };
    tally.totals.add({count(kImages), count(kTargets), row[kLossSum], count(kTop1), count(kTop5)});
    tally.is_interrupted |= row[kInterrupted] != 0;
    tally.held_seconds.push_back(row[kHeld]);
  }
  return tally;
}

void require_same_weights(Team& team, const NamedTensors& parameters) {
  if (team.size() == 1) return;
  uLong checksum = 0;
  std::vector<Bytef> bytes;
  for (const auto& [name, tensor] : parameters) {
    bytes.resize(tensor.type().bytes());
    tensor.to_memory(bytes.data());
    checksum = crc32_z(checksum, bytes.data(), bytes.size());
  }
  const auto rows = team.gather(std::array{static_cast<double>(checksum)});
  for (size_t rank = 1; rank < rows.size(); ++rank) {
    if (rows[rank] != rows[0]) {
      fail<Error>(
          "rank {}'s weights have drifted from rank 0's. A setting of UCC or NCCL may give each "
          "rank its own sums",
          rank);
    }
  }
}

}  // namespace tandem
