#include "integration/data/image.h"

#include <algorithm>
#include <array>

#include "integration/data/decoding/readers.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

using namespace std::string_view_literals;

// In a signature, "?" stands for any byte, and "_" for white space.
bool starts_like(std::string_view bytes, std::string_view signature) {
  return std::ranges::equal(signature, bytes.substr(0, signature.size()), [](char want, char got) {
    return want == '_' ? " \t\r\n"sv.find(got) != std::string_view::npos
                       : want == '?' || want == got;
  });
}

using Reader = Image (*)(std::string_view);

template <auto kRead>
Image through_pix(std::string_view bytes) {
  return to_image(kRead(bytes));
}

constexpr auto kReaders = std::to_array<std::pair<std::string_view, Reader>>({
    {"\xff\xd8\xff", read_jpeg},
    {"\x89PNG\r\n\x1a\n", read_png},
    {"BM?????????????\0\0\0"sv, through_pix<read_bmp>},
    {"P1_", through_pix<read_pnm>},
    {"P2_", through_pix<read_pnm>},
    {"P3_", through_pix<read_pnm>},
    {"P4_", through_pix<read_pnm>},
    {"P5_", through_pix<read_pnm>},
    {"P6_", through_pix<read_pnm>},
    {"GIF8?a", through_pix<read_gif>},
    {"RIFF????WEBP", through_pix<read_webp>},
    {"II*\0"sv, through_pix<read_tiff>},
    {"MM\0*"sv, through_pix<read_tiff>},
    {"II+\0"sv, through_pix<read_tiff>},
    {"MM\0+"sv, through_pix<read_tiff>},
});

// A download often has one of these under the name of a JPEG.
constexpr auto kOtherFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"????ftypavi", "an AVIF"},
    {"????ftyphe", "a HEIC"},
    {"????ftypm?f1", "a HEIF"},
    {"\0\0\0\x0cjP  "sv, "a JPEG 2000"},
    {"\xff\x4f\xff\x51", "a JPEG 2000"},
    {"\0\0\0\x0cJXL "sv, "a JPEG XL"},
    {"\xff\x0a", "a JPEG XL"},
    {"\0\0\1\0"sv, "an icon"},
    {"8BPS", "a Photoshop file"},
    {"qoif", "a QOI"},
    {"DDS ", "a DDS"},
    {"P7_", "a PAM"},
    {"Pf_", "a PFM"},
    {"PF_", "a PFM"},
});

template <class Value, size_t kSize>
Value look_up(const std::array<std::pair<std::string_view, Value>, kSize>& table,
              std::string_view bytes) {
  for (const auto& [signature, value] : table) {
    if (starts_like(bytes, signature)) return value;
  }
  return {};
}

}  // namespace

void Image::check_size(ImageSize size) {
  if (std::min(size.height, size.width) <= 0) fail<UnreadableImage>("it has no pixels");
  if (std::max(size.height, size.width) > kMaxSide || size.pixels() > kMaxPixels) {
    fail<UnreadableImage>("it has {}x{} pixels, and the limit is {} in all and {} on a side",
                          size.width, size.height, kMaxPixels, kMaxSide);
  }
}

Image::Image(ImageSize size) : size_(size) {
  check_size(size);
  bytes_ = std::make_unique_for_overwrite<uint8_t[]>(size.pixels() * kChannels);
}

bool has_image_signature(std::string_view bytes) { return look_up(kReaders, bytes) != nullptr; }

Image decode_image(std::string_view bytes) {
  if (const Reader reader = look_up(kReaders, bytes)) return reader(bytes);
  if (const std::string_view other = look_up(kOtherFormats, bytes); !other.empty())
    throw UnsupportedImage(std::string(other));
  fail<UnreadableImage>("it is {}", bytes.empty() ? "empty" : "not an image");
}

Image read_image(const std::filesystem::path& path) try {
  return decode_image(MappedFile(path).bytes());
} catch (const UnsupportedImage& kind) {
  fail("{} is {}, which Tandem cannot decode: convert it to PNG or JPEG, or remove it",
       path.string(), kind.what());
} catch (const UnreadableImage& error) {
  fail<UnreadableImage>("cannot read {}: {}", path.string(), error.what());
} catch (const InputError& error) {
  throw UnreadableImage(error.what());
}

}  // namespace tandem
