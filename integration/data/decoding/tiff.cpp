// Leptonica's own reader refuses tiles and floats, and darkens what is transparent. This one calls
// the libtiff beneath it.
#include <leptonica/allheaders.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "integration/data/decoding/readers.h"
#include "runtime/error.h"

namespace tandem {
namespace {

// The largest image, with four samples of 16 bits.
constexpr tmsize_t kMostBytesAtOnce = 8 * Image::kMaxPixels;

class TiffFile {
 public:
  explicit TiffFile(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMostBytesAtOnce);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note, &cause_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "", "r", this, read, read, seek, [](thandle_t) { return 0; },
        [](thandle_t file) -> toff_t { return static_cast<TiffFile*>(file)->bytes_.size(); }, map,
        [](thandle_t, void*, toff_t) {}, options.get()));
    require(tiff_ != nullptr);
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return tiff_.get(); }
  template <class T = uint16_t>
  T field(ttag_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(get(), tag, &value);
    return value;
  }
  void require(bool has_worked) const {
    if (!has_worked) fail<UnreadableImage>("the TIFF is cut off or damaged: {}", cause_);
  }

 private:
  static int note(TIFF* /*tiff*/, void* cause, const char* /*module*/, const char* format,
                  va_list values) {
    std::array<char, 256> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    if (cause != nullptr) *static_cast<std::string*>(cause) = text.data();
    return 1;
  }
  static tmsize_t read(thandle_t handle, void* out, tmsize_t size) {
    TiffFile& file = *static_cast<TiffFile*>(handle);
    if (file.position_ >= file.bytes_.size()) return 0;
    const size_t count = file.bytes_.copy(static_cast<char*>(out), size, file.position_);
    file.position_ += count;
    return static_cast<tmsize_t>(count);
  }
  static int map(thandle_t handle, void** start, toff_t* size) {
    const std::string_view bytes = static_cast<TiffFile*>(handle)->bytes_;
    *start = const_cast<char*>(bytes.begin());
    *size = bytes.size();
    return 1;
  }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    TiffFile& file = *static_cast<TiffFile*>(handle);
    const toff_t start = origin == SEEK_END ? file.bytes_.size() : 0;
    return file.position_ = offset + (origin == SEEK_CUR ? file.position_ : start);
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::string cause_;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

// These have no level for white. PIL takes them as levels from 0 to 255.
template <class Number>
void read_numbers(const TiffFile& file, Pix* pix) {
  if (file.field(TIFFTAG_SAMPLESPERPIXEL) != 1 || TIFFIsTiled(file.get()) != 0)
    throw UnsupportedImage("a TIFF of wide or signed numbers, in tiles or in several channels");
  std::vector<Number> row(pixGetWidth(pix));
  file.require(TIFFScanlineSize(file.get()) == row.size() * sizeof(Number));
  uint32_t* out = pixGetData(pix);
  for (int y = 0; y < pixGetHeight(pix); ++y) {
    file.require(TIFFReadScanline(file.get(), row.data(), y) == 1);
    for (const Number value : row)
      *out++ = value > 0 ? 0x01010100U * static_cast<uint8_t>(std::min<Number>(value, 255)) : 0;
  }
}

void read_colours(const TiffFile& file, Pix* pix) {
  std::array<char, 1024> objection{};
  if (TIFFRGBAImageOK(file.get(), objection.data()) == 0)
    throw UnsupportedImage(fmt::format("a rare kind of TIFF ({})", objection.data()));
  // libtiff multiplies the colours by alpha, unless that is done already.
  uint16_t count = 0;
  const uint16_t* given = nullptr;
  TIFFGetFieldDefaulted(file.get(), TIFFTAG_EXTRASAMPLES, &count, &given);
  const bool is_multiplied = count > 0 && given[0] == EXTRASAMPLE_ASSOCALPHA;
  const std::vector<uint16_t> kinds(count, EXTRASAMPLE_ASSOCALPHA);
  if (count > 0) TIFFSetField(file.get(), TIFFTAG_EXTRASAMPLES, count, kinds.data());
  const std::span words(pixGetData(pix), size_t{1} * pixGetWidth(pix) * pixGetHeight(pix));
  file.require(TIFFReadRGBAImageOriented(file.get(), pixGetWidth(pix), pixGetHeight(pix),
                                         words.data(), file.field(TIFFTAG_ORIENTATION),
                                         /*stop_on_error=*/1) == 1);
  for (uint32_t& word : words) {
    const uint32_t alpha = is_multiplied ? std::max(TIFFGetA(word), 1U) : 255;
    const auto plain = [&](uint32_t level) { return std::min(level * 255 / alpha, 255U); };
    word = plain(TIFFGetR(word)) << 24 | plain(TIFFGetG(word)) << 16 | plain(TIFFGetB(word)) << 8;
  }
}

// PIL heeds the orientation of a TIFF, and of no other format.
OwnedPix upright(OwnedPix pix, int orientation) {
  constexpr std::array kQuarterTurns{0, 0, 2, 2, 1, 1, 3, 3};
  constexpr std::array kIsMirrored{false, true, false, true, true, false, true, false};
  if (orientation <= ORIENTATION_TOPLEFT || orientation > ORIENTATION_LEFTBOT) return pix;
  pix = owned(pixRotateOrth(pix.get(), kQuarterTurns.at(orientation - 1)));
  if (kIsMirrored.at(orientation - 1)) pixFlipLR(pix.get(), pix.get());
  return pix;
}

}  // namespace

OwnedPix read_tiff(std::string_view bytes) {
  const TiffFile file(bytes);
  const ImageSize size{file.field<uint32_t>(TIFFTAG_IMAGELENGTH),
                       file.field<uint32_t>(TIFFTAG_IMAGEWIDTH)};
  Image::check_size(size);
  if (const int method = file.field(TIFFTAG_COMPRESSION); TIFFIsCODECConfigured(method) == 0)
    throw UnsupportedImage(fmt::format("a TIFF with compression number {}", method));
  OwnedPix pix =
      owned(pixCreateNoInit(static_cast<int>(size.width), static_cast<int>(size.height), 32));
  const int bits = file.field(TIFFTAG_BITSPERSAMPLE);
  const int format = file.field(TIFFTAG_SAMPLEFORMAT);
  if (bits == 32) {
    (format == SAMPLEFORMAT_IEEEFP ? read_numbers<float> : read_numbers<int32_t>)(file, pix.get());
  } else {
    (bits == 16 && format == SAMPLEFORMAT_INT ? read_numbers<int16_t> : read_colours)(file,
                                                                                      pix.get());
  }
  return upright(std::move(pix), file.field(TIFFTAG_ORIENTATION));
}

}  // namespace tandem
