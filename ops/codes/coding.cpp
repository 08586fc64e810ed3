#include "ops/codes/coding.h"

namespace tandem {
namespace {

struct ElementPlace {
  ElementPlace(const Coding& coding, const std::byte* pool, int64_t element) {
    const int64_t row = element / coding.columns;
    const int64_t group = row / Coding::kGroupRows * coding.columns + element % coding.columns;
    const SamplePlace& sample =
        reinterpret_cast<const SamplePlace*>(pool + coding.header)[row / coding.sample_rows];
    minimum = static_cast<float>(reinterpret_cast<const BFloat16*>(pool + coding.minima())[group]);
    range = static_cast<float>(reinterpret_cast<const BFloat16*>(pool + coding.ranges())[group]);
    bits = static_cast<int>(sample.bits);
    top_code = static_cast<float>((1 << bits) - 1);
    first_byte = sample.offset + element / 8 % coding.plane_bytes();
    mask = std::byte{1} << element % 8;
  }

  float minimum;
  float range;
  int bits;
  float top_code;
  int64_t first_byte;
  std::byte mask;
};

}  // namespace

void encode_element(const Coding& coding, std::byte* pool, uint32_t key, int64_t element,
                    float value) {
  const ElementPlace at(coding, pool, element);
  const float exact = (value - at.minimum) * (at.range == 0 ? 0 : at.top_code / at.range);
  const float raised = exact + rounding_noise(key + static_cast<uint32_t>(element));
  const auto code = static_cast<int>(raised < at.top_code ? raised : at.top_code);
  for (int bit = 0; bit < at.bits; ++bit) {
    std::byte& byte = pool[at.first_byte + bit * coding.plane_bytes()];
    byte = (code >> bit & 1) != 0 ? byte | at.mask : byte & ~at.mask;
  }
}

float decode_element(const Coding& coding, const std::byte* pool, int64_t element) {
  const ElementPlace at(coding, pool, element);
  int code = 0;
  for (int bit = 0; bit < at.bits; ++bit) {
    if ((pool[at.first_byte + bit * coding.plane_bytes()] & at.mask) != std::byte{0})
      code |= 1 << bit;
  }
  return static_cast<float>(code) * (at.range / at.top_code) + at.minimum;
}

}  // namespace tandem
