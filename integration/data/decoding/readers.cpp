#include "integration/data/decoding/readers.h"

#include <leptonica/allheaders.h>
#include <webp/demux.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <utility>

#include "runtime/error.h"

namespace tandem {
namespace {

using namespace std::string_view_literals;

// Encoders write about ten. Each costs a pass over the whole image, however few bytes it has.
constexpr int kMaxScans = 500;

// Reads a file from its start, and throws at its end.
class Cursor {
 public:
  Cursor(std::string_view format, std::string_view bytes) : format_(format), rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  std::string_view take(size_t count) {
    if (count > rest_.size()) fail<UnreadableImage>("the {} is cut off", format_);
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  void skip_to(std::string_view letters) { take(rest_.find_first_of(letters)); }
  void skip_to(char letter) { take(rest_.find(letter)); }

  int byte() { return static_cast<uint8_t>(take(1)[0]); }
  int64_t big_endian(int size) {
    int64_t value = 0;
    for (int i = 0; i < size; ++i) value = value << 8 | byte();
    return value;
  }
  int64_t little_endian(int size) {
    int64_t value = 0;
    for (int i = 0; i < size; ++i) value |= int64_t{byte()} << 8 * i;
    return value;
  }

 private:
  std::string_view format_;
  std::string_view rest_;
};

// Each rare kind needs two signs, so that one damaged byte does not pass for it.
void check_jpeg_frame(int marker, Cursor frame, bool has_quantizers) {
  constexpr int kBaseline = 0xc0;
  const int bits = frame.byte();
  Image::check_size({frame.big_endian(2), frame.big_endian(2)});
  if (bits == 12 && marker != kBaseline) throw UnsupportedImage("a JPEG of 12 bits");
  if ((marker & 3) == 3 && !has_quantizers) throw UnsupportedImage("a lossless JPEG");
}

// Skips white space and comments, and takes one letter after the digits.
int64_t pnm_number(Cursor& file) {
  int letter = file.byte();
  for (; std::isspace(letter) != 0 || letter == '#'; letter = file.byte()) {
    if (letter == '#') file.skip_to("\r\n");
  }
  if (std::isdigit(letter) == 0) fail<UnreadableImage>("the PNM is damaged: a number is missing");
  int64_t value = 0;
  for (; std::isdigit(letter) != 0; letter = file.rest().empty() ? 0 : file.byte())
    value = std::min<int64_t>(10 * value + letter - '0', INT32_MAX);
  if (letter == '#') file.skip_to("\r\n");
  return value;
}

void skip_gif_blocks(Cursor& file) {
  while (const int size = file.byte()) file.take(size);
}

void skip_gif_palette(Cursor& file, int flags) {
  if ((flags & 0x80) != 0) file.take(6 << (flags & 7));
}

}  // namespace

void check_jpeg(std::string_view bytes) {
  constexpr int kEnd = 0xd9;
  constexpr int kScan = 0xda;
  constexpr int kQuantizers = 0xdb;
  Cursor file("JPEG", bytes);
  bool has_quantizers = false;
  for (int marker = 0, scans = 0; marker != kEnd;) {
    file.skip_to('\xff');
    for (marker = 0xff; marker == 0xff;) marker = file.byte();
    if (marker < 0xc0 || (marker >= 0xd0 && marker <= kEnd)) continue;
    const std::string_view segment = file.take(std::max<int64_t>(file.big_endian(2) - 2, 0));
    if (marker < 0xd0 && (marker % 4 != 0 || marker == 0xc0) && scans == 0)
      check_jpeg_frame(marker, {"JPEG", segment}, has_quantizers);
    has_quantizers = has_quantizers || marker == kQuantizers;
    if (marker == kScan && ++scans > kMaxScans)
      fail<UnreadableImage>("the JPEG has more than {} scans", kMaxScans);
  }
}

// Leptonica takes whatever lies between the shortest header and the pixels for a palette, and
// refuses a count of the pixels' bytes that includes padding.
OwnedPix read_bmp(std::string_view bytes) {
  constexpr int64_t kBitFields = 3;
  constexpr int64_t kFileHeader = 14;
  constexpr int64_t kShortHeader = 40;
  const auto at = [&](int64_t offset) {
    Cursor file("BMP", bytes);
    file.take(offset);
    return file;
  };
  const int64_t header = at(kFileHeader).little_endian(4);
  if (header < kShortHeader) throw UnsupportedImage("a BMP of OS/2");
  const int64_t width = static_cast<int32_t>(at(18).little_endian(4));
  const int64_t height = std::abs(int64_t{static_cast<int32_t>(at(22).little_endian(4))});
  Image::check_size({height, width});
  const int64_t bits = at(28).little_endian(2);
  const int64_t compression = at(30).little_endian(4);
  const bool has_plain_masks = compression == kBitFields && bits == 32 &&
                               at(54).take(12) == "\0\0\xff\0\0\xff\0\0\xff\0\0\0"sv;
  if (bits == 16 || (compression != 0 && !has_plain_masks))
    throw UnsupportedImage("a BMP that is compressed, or has bit fields of its own");

  const int64_t named_colours = at(46).little_endian(4);
  const int64_t colours = bits > 8 ? 0 : named_colours > 0 ? named_colours : 1 << bits;
  std::string plain(at(0).take(kFileHeader + kShortHeader));
  plain += at(kFileHeader + header).take(4 * colours);
  const auto set = [&](size_t offset, uint32_t value) {
    std::memcpy(&plain[offset], &value, sizeof value);
  };
  set(10, plain.size());
  set(kFileHeader, kShortHeader);
  set(30, /*compression*/ 0);
  set(34, /*bytes of pixels*/ 0);
  plain += at(at(10).little_endian(4)).take((width * bits + 31) / 32 * 4 * height);
  return read_silently("BMP", plain, pixReadMemBmp);
}

// Leptonica knows only a few values for white, and swaps the bytes of 16-bit samples.
OwnedPix read_pnm(std::string_view bytes) {
  Cursor file("PNM", bytes);
  const int kind = file.take(2)[1] - '0';
  const int64_t width = pnm_number(file);
  const int64_t height = pnm_number(file);
  Image::check_size({height, width});
  if (kind == 1 || kind == 4) {
    std::string plain = fmt::format("P{}\n{} {}\n", kind, width, height);
    if (kind == 4) plain += file.rest();
    // Leptonica needs spaces between the digits.
    for (int64_t i = 0; kind == 1 && i < width * height; ++i) {
      file.skip_to("01");
      plain.append(file.take(1)) += ' ';
    }
    return read_silently("PNM", plain, pixReadMemPnm);
  }
  const int64_t white = pnm_number(file);
  if (white == 0 || white > UINT16_MAX) fail<UnreadableImage>("the PNM has {} for white", white);
  const bool has_colour = kind % 3 == 0;
  std::string plain = fmt::format("P{}\n{} {}\n255\n", has_colour ? 6 : 5, width, height);
  const int64_t samples = width * height * (has_colour ? 3 : 1);
  if (kind > 4 && white == UINT8_MAX)
    return read_silently("PNM", plain += file.take(samples), pixReadMemPnm);
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t value = kind < 4 ? pnm_number(file) : file.big_endian(white > UINT8_MAX ? 2 : 1);
    plain += static_cast<char>((std::min(value, white) * UINT8_MAX + white / 2) / white);
  }
  return read_silently("PNM", plain, pixReadMemPnm);
}

OwnedPix read_gif(std::string_view bytes) {
  constexpr int kControlBlock = 0xf9;
  Cursor file("GIF", bytes);
  const auto size = [&] {
    const int64_t width = file.little_endian(2);
    return ImageSize{file.little_endian(2), width};
  };
  file.take(6);
  const ImageSize screen = size();
  skip_gif_palette(file, file.take(3)[0]);
  std::string plain(bytes.begin(), file.rest().begin());
  int background = 0;
  for (file.skip_to("!,"); file.rest()[0] == '!'; file.skip_to("!,")) {
    if (Cursor block = file;
        static_cast<uint8_t>(block.take(3)[1]) == kControlBlock && (block.take(3)[0] & 1) != 0) {
      background = block.byte();
    }
    file.take(2);
    skip_gif_blocks(file);
  }
  const char* start = file.take(1).begin();
  const auto [top, left] = size();
  const ImageSize part = size();
  const ImageSize canvas{std::max(screen.height, top + part.height),
                         std::max(screen.width, left + part.width)};
  Image::check_size(canvas);
  skip_gif_palette(file, file.byte());
  file.take(1);
  skip_gif_blocks(file);
  plain.append(start, file.rest().begin()) += ';';
  const OwnedPix frame = read_silently("GIF", plain, pixReadMemGif);
  uint32_t colour = 0;
  if (PixColormap* palette = pixGetColormap(frame.get()); background < pixcmapGetCount(palette))
    pixcmapGetColor32(palette, background, &colour);
  return on_canvas(frame, canvas, static_cast<int>(top), static_cast<int>(left), colour);
}

OwnedPix read_webp(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.begin()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemux(&data),
                                                                      WebPDemuxDelete);
  WebPIterator first{};
  if (!file || WebPDemuxGetFrame(file.get(), 1, &first) == 0)
    fail<UnreadableImage>("the WebP is cut off or damaged");
  const ImageSize canvas{WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT),
                         WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH)};
  Image::check_size(canvas);
  const OwnedPix frame = read_silently(
      "WebP", {reinterpret_cast<const char*>(first.fragment.bytes), first.fragment.size},
      pixReadMemWebP);
  return on_canvas(frame, canvas, first.y_offset, first.x_offset, 0);
}

}  // namespace tandem
