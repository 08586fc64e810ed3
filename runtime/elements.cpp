#include "runtime/elements.h"

#include <cstring>

namespace tandem {

void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  if (count == 0) return;
  if (from_type == to_type && to_type != DType::kBool) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  with_element_type(from_type, [&]<class From>(From) {
    with_element_type(to_type, [&]<class To>(To) {
      for (int64_t i = 0; i < count; ++i) {
        From given;
        std::memcpy(&given, static_cast<const std::byte*>(from) + i * sizeof given, sizeof given);
        const To result = converted<To>(given);
        std::memcpy(static_cast<std::byte*>(to) + i * sizeof result, &result, sizeof result);
      }
    });
  });
}

}  // namespace tandem
