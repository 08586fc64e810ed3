#include "integration/io/fingerprint.h"

#include <fmt/format.h>
#include <zlib.h>

namespace tandem {

std::string Fingerprint::text() const { return fmt::format("{:08x}", crc_); }

void Fingerprint::add_bytes(std::span<const std::byte> bytes) {
  const uint64_t size = bytes.size();
  crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(&size), sizeof size);
  if (size > 0) crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), size);
}

}  // namespace tandem
