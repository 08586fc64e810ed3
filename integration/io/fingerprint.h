#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tandem {

// The CRC-32 of a list of items, each with its size in front. It guards against mistakes and
// damage, not forgery.
class Fingerprint {
 public:
  void add(const auto& values) { add_bytes(std::as_bytes(std::span(values))); }
  // Eight hexadecimal digits.
  std::string text() const;

 private:
  void add_bytes(std::span<const std::byte> bytes);

  uint32_t crc_ = 0;
};

}  // namespace tandem
