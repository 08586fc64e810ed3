// Leptonica's own reader lets libpng print its errors. This one calls libpng itself.
#include <png.h>

#include <vector>

#include "integration/data/decoding/readers.h"
#include "runtime/error.h"

namespace tandem {
namespace {

struct PngReader {
  PngReader() = default;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* cause) {
        fail<UnreadableImage>("the PNG is damaged: {}", cause);
      },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

void take_png_bytes(png_structp png, png_bytep out, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) throw UnreadableImage("the PNG is cut off");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
}

}  // namespace

Image read_png(std::string_view bytes) {
  const PngReader reader;
  png_structp png = reader.png;
  if (reader.info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, take_png_bytes);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // Text and colour profiles may inflate to any size.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(png, reader.info);
  Image image({png_get_image_height(png, reader.info), png_get_image_width(png, reader.info)});
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  std::vector<png_bytep> rows(image.size().height);
  for (int64_t y = 0; y < image.size().height; ++y) rows[y] = image.pixel(y);
  png_read_image(png, rows.data());
  return image;
}

}  // namespace tandem
