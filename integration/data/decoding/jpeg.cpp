// Leptonica's own reader lets libjpeg print its warnings. This one calls libjpeg itself.
#include <cstdio>
// It needs FILE.
#include <jpeglib.h>

#include <array>
#include <vector>

#include "integration/data/decoding/readers.h"
#include "runtime/error.h"

namespace tandem {
namespace {

[[noreturn]] void throw_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> cause{};
  jpeg->err->format_message(jpeg, cause.data());
  fail<UnreadableImage>("the JPEG is damaged: {}", cause.data());
}

// As PIL does, this takes the inks to be stored inverted, which is how Adobe's programs write them.
void convert_inks(std::span<const uint8_t> inks, uint8_t* out) {
  for (size_t at = 0; at < inks.size(); at += 4) {
    for (size_t channel = 0; channel < Image::kChannels; ++channel)
      *out++ = (inks[at + channel] * inks[at + 3] + UINT8_MAX / 2) / UINT8_MAX;
  }
}

}  // namespace

Image read_jpeg(std::string_view bytes) {
  check_jpeg(bytes);
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_jpeg_error;
  // Its warnings are about flaws, such as stray bytes, that leave a usable image.
  errors.output_message = [](j_common_ptr) {};
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(bytes.begin()), bytes.size());
  jpeg_read_header(&jpeg, TRUE);
  Image image({jpeg.image_height, jpeg.image_width});
  std::vector<uint8_t> inks(jpeg.out_color_space == JCS_CMYK ? 4 * jpeg.image_width : 0);
  if (inks.empty()) jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  for (int64_t y = 0; y < image.size().height; ++y) {
    JSAMPROW row = inks.empty() ? image.pixel(y) : inks.data();
    if (jpeg_read_scanlines(&jpeg, &row, 1) != 1) throw UnreadableImage("the JPEG is cut off");
    convert_inks(inks, image.pixel(y));
  }
  return image;
}

}  // namespace tandem
