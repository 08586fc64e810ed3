#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "tandem/types.h"

namespace tandem {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  int64_t pixels() const { return height * width; }
  bool operator==(const ImageSize&) const = default;
};

// One image cannot be read, though the others may be.
class UnreadableImage : public InputError {
 public:
  using InputError::InputError;
};

// An image that may well be whole, of a kind that cannot be decoded. The message is that kind, such
// as "an AVIF".
class UnsupportedImage : public InputError {
 public:
  using InputError::InputError;
};

// Rows of red, green and blue bytes, with no gaps.
class Image {
 public:
  static constexpr int64_t kChannels = 3;
  // Above any camera. A few bytes of header can ask for far more.
  static constexpr int64_t kMaxPixels = int64_t{1} << 28;
  // Leptonica's limit.
  static constexpr int64_t kMaxSide = 1'000'000;

  // Throws UnreadableImage.
  static void check_size(ImageSize size);

  // The pixels start undefined.
  explicit Image(ImageSize size);

  ImageSize size() const { return size_; }
  int64_t row_bytes() const { return size_.width * kChannels; }
  uint8_t* pixel(int64_t y, int64_t x = 0) { return &bytes_[y * row_bytes() + x * kChannels]; }
  const uint8_t* pixel(int64_t y, int64_t x = 0) const {
    return &bytes_[y * row_bytes() + x * kChannels];
  }
  std::span<uint8_t> bytes() { return {bytes_.get(), bytes_.get() + size_.height * row_bytes()}; }

 private:
  ImageSize size_;
  std::unique_ptr<uint8_t[]> bytes_;
};

// Whether the bytes start as a JPEG, PNG, BMP, PNM, GIF, WebP or TIFF file does.
bool has_image_signature(std::string_view bytes);

// Throws UnreadableImage or UnsupportedImage, whose messages have no file name.
Image decode_image(std::string_view bytes);
// Throws UnreadableImage for a file that is damaged, and a plain InputError for an unsupported one,
// which must not be skipped. Both name the file.
Image read_image(const std::filesystem::path& path);

}  // namespace tandem
