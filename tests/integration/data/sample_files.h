// Encoders for the files that the data tests read.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "integration/data/dataset.h"
#include "integration/data/loader.h"

namespace tandem {

using Bytes = std::vector<uint8_t>;

Bytes random_bytes(int64_t count, uint64_t seed);
// The pixel, repeated.
Bytes repeated(const Bytes& pixel, int64_t count);
Image make_image(ImageSize size, const Bytes& rgb);
Bytes bytes_of(Image image);

enum class Progressive : bool { kNo, kYes };
// The samples have 1 (grey), 3 (RGB) or 4 (CMYK, as stored) channels.
std::string encode_jpeg(ImageSize size, Bytes samples, Progressive progressive = Progressive::kNo);

struct PngFormat {
  // PNG_COLOR_TYPE_RGB.
  int colour_type = 2;
  int bit_depth = 8;
  bool interlaced = false;
  Bytes palette;
  Bytes palette_alpha;
};
std::string encode_png(ImageSize size, Bytes rows, const PngFormat& format = {});

std::string encode_idx(const Shape& shape, const Bytes& elements);
std::string gzip(std::string bytes);

// Changes a few bytes, and sometimes cuts off the end.
std::string mutated(std::string bytes, uint64_t seed);

std::string fingerprint_of(const Dataset& data);
template <class T>
std::vector<T> values_of(const HostTensor& tensor) {
  std::vector<T> values(tensor.bytes.size() / sizeof(T));
  std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  return values;
}

std::vector<int64_t> labels_of(const Split& split);
std::vector<float> load(const Split& split, int64_t index, ImageSize size, Random* random = nullptr,
                        int64_t channels = 3);

}  // namespace tandem
