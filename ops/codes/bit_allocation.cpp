#include "ops/codes/bit_allocation.h"

#include <cmath>
#include <queue>
#include <tuple>
#include <utility>

namespace tandem {

double gain_of_next_bit(int bits) {
  const auto error = [](int b) { return 1 / std::pow((1 << b) - 1, 2); };
  return error(bits) - error(bits + 1);
}

// The error is convex in the bits, so the best gain for each byte comes first.
std::vector<int64_t> allocate_planes(std::span<const BitClaim> claims, int64_t bytes,
                                     int most_bits) {
  // Of equal gains, that with fewer bits wins, and then the earlier claim.
  using Upgrade = std::tuple<double, int, size_t>;
  std::priority_queue<Upgrade, std::vector<Upgrade>, std::greater<>> upgrades;
  const auto offer = [&](size_t claim, int bits) {
    const double gain = claims[claim].sensitivity * gain_of_next_bit(bits) /
                        static_cast<double>(claims[claim].plane_bytes);
    if (bits < most_bits) upgrades.emplace(std::isnan(gain) ? 0 : -gain, bits, claim);
  };
  std::vector<int64_t> planes;
  for (const BitClaim& claim : claims) {
    offer(planes.size(), 1);
    planes.push_back(claim.samples);
    bytes -= claim.samples * claim.plane_bytes;
  }
  while (!upgrades.empty()) {
    const auto [loss, bits, number] = upgrades.top();
    upgrades.pop();
    const BitClaim& claim = claims[number];
    const int64_t taken = std::min(claim.samples, bytes / claim.plane_bytes);
    planes[number] += taken;
    bytes -= taken * claim.plane_bytes;
    if (taken == claim.samples) offer(number, bits + 1);
  }
  return planes;
}

float place_samples(const Coding& coding, const CodingControls& controls,
                    std::span<const double> energies, std::optional<int> most_bits,
                    std::byte* pool) {
  std::vector<BitClaim> samples(coding.samples);
  double total = 0;
  for (int64_t row = 0; row < coding.rows();) {
    const int64_t end =
        std::min(round_up(row + 1, Coding::kGroupRows), round_up(row + 1, coding.sample_rows));
    const double energy = energies[row / Coding::kGroupRows] * static_cast<double>(end - row);
    if (most_bits) samples[row / coding.sample_rows].sensitivity += energy;
    total += energy;
    row = end;
  }
  auto* place = reinterpret_cast<SamplePlace*>(pool + coding.header);
  int64_t offset = controls.offset;
  for (const int64_t bits :
       allocate_planes(samples, controls.planes, most_bits.value_or(Coding::kMostBits))) {
    *place++ = {std::exchange(offset, offset + bits * coding.plane_bytes()), bits};
  }
  return static_cast<float>(total / static_cast<double>(coding.elements()));
}

}  // namespace tandem
