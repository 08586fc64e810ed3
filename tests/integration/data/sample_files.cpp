#include "tests/integration/data/sample_files.h"

#include <jpeglib.h>
#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/error.h"

namespace tandem {

Bytes random_bytes(int64_t count, uint64_t seed) {
  Random random{seed};
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = random.below(256);
  return bytes;
}

Bytes repeated(const Bytes& pixel, int64_t count) {
  Bytes bytes;
  for (int64_t i = 0; i < count; ++i) bytes.insert(bytes.end(), pixel.begin(), pixel.end());
  return bytes;
}

Image make_image(ImageSize size, const Bytes& rgb) {
  Image image(size);
  TANDEM_CHECK(rgb.size() == image.bytes().size());
  std::ranges::copy(rgb, image.bytes().begin());
  return image;
}

Bytes bytes_of(Image image) { return {image.bytes().begin(), image.bytes().end()}; }

std::string encode_jpeg(ImageSize size, Bytes samples, Progressive progressive) {
  jpeg_compress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  uint8_t* buffer = nullptr;
  size_t length = 0;
  jpeg_mem_dest(&state, &buffer, &length);

  const int64_t channels = std::ssize(samples) / size.pixels();
  state.image_height = size.height;
  state.image_width = size.width;
  state.input_components = channels;
  state.in_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 100, TRUE);
  if (progressive == Progressive::kYes) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  for (int64_t y = 0; y < size.height; ++y) {
    JSAMPROW row = &samples[y * size.width * channels];
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  std::string file(buffer, buffer + length);
  std::free(buffer);
  return file;
}

std::string encode_png(ImageSize size, Bytes rows, const PngFormat& format) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp writer, png_bytep bytes, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(bytes, bytes + count);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, size.width, size.height, format.bit_depth, format.colour_type,
               format.interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  if (!format.palette.empty()) {
    png_set_PLTE(png, info, reinterpret_cast<const png_color*>(format.palette.data()),
                 format.palette.size() / 3);
  }
  if (!format.palette_alpha.empty()) {
    png_set_tRNS(png, info, format.palette_alpha.data(), format.palette_alpha.size(), nullptr);
  }
  std::vector<png_bytep> starts(size.height);
  for (int64_t y = 0; y < size.height; ++y) starts[y] = &rows[y * rows.size() / size.height];
  png_set_rows(png, info, starts.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string encode_idx(const Shape& shape, const Bytes& elements) {
  std::string file{0, 0, 8, static_cast<char>(shape.size())};
  for (const int64_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file.append(elements.begin(), elements.end());
}

std::string gzip(std::string bytes) {
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY);
  std::string file(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(file.data());
  stream.avail_out = file.size();
  TANDEM_CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  file.resize(stream.total_out);
  deflateEnd(&stream);
  return file;
}

std::string mutated(std::string bytes, uint64_t seed) {
  Random random{seed};
  for (int64_t changes = 1 + random.below(3); changes > 0; --changes) {
    bytes[random.below(std::ssize(bytes))] ^= static_cast<char>(1 << random.below(8));
  }
  if (random.below(4) == 0) bytes.resize(random.below(std::ssize(bytes)));
  return bytes;
}

std::string fingerprint_of(const Dataset& data) { return data.fingerprint().contents.text(); }

std::vector<int64_t> labels_of(const Split& split) {
  std::vector<int64_t> labels(split.size());
  for (int64_t index = 0; index < split.size(); ++index) labels[index] = split.label(index);
  return labels;
}

std::vector<float> load(const Split& split, int64_t index, ImageSize size, Random* random,
                        int64_t channels) {
  const Fields inputs{image_field(size, channels)};
  split.require_shapes(inputs);
  std::vector<float> values(size.pixels() * channels);
  split.load(index, inputs, random, std::array{reinterpret_cast<std::byte*>(values.data())});
  return values;
}

}  // namespace tandem
