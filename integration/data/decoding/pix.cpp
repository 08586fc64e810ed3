#include "integration/data/decoding/pix.h"

#include <leptonica/allheaders.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "runtime/error.h"
#include "runtime/scoped_value.h"

namespace tandem {
namespace {

// Null unless this thread is in one of our readers.
thread_local std::string* complaints = nullptr;

// Leptonica has one handler for the process. What it says to other callers goes where it would
// have.
void take_complaint(const char* text) {
  complaints != nullptr ? void(*complaints += text) : void(std::fputs(text, stderr));
}

OwnedPix as_rgb(const OwnedPix& pix) {
  return owned(pixGetDepth(pix.get()) == 32 ? pixClone(pix.get()) : pixConvertTo32(pix.get()));
}

Image from_grey(const OwnedPix& pix) {
  Image image({pixGetHeight(pix.get()), pixGetWidth(pix.get())});
  const auto [height, width] = image.size();
  uint8_t* out = image.pixel(0);
  for (int64_t y = 0; y < height; ++y) {
    const uint32_t* row = pixGetData(pix.get()) + y * pixGetWpl(pix.get());
    for (int64_t x = 0; x < width; ++x)
      out = std::fill_n(out, Image::kChannels, GET_DATA_BYTE(row, x));
  }
  return image;
}

}  // namespace

void PixDeleter::operator()(Pix* pix) const { pixDestroy(&pix); }

OwnedPix owned(Pix* pix) {
  if (pix == nullptr) throw std::bad_alloc();
  return OwnedPix(pix);
}

OwnedPix read_silently(std::string_view format, std::string_view bytes,
                       const std::function<Pix*(const uint8_t*, size_t)>& reader) {
  static std::once_flag once;
  std::call_once(once, leptSetStderrHandler, take_complaint);
  std::string text;
  const ScopedValue listening(complaints, &text);
  OwnedPix pix(reader(reinterpret_cast<const uint8_t*>(bytes.begin()), bytes.size()));
  if (!pix) fail<UnreadableImage>("the {} is damaged: {}", format, text.substr(0, text.find('\n')));
  int is_valid = 1;
  if (const PixColormap* palette = pixGetColormap(pix.get()))
    pixcmapIsValid(palette, pix.get(), &is_valid);
  if (is_valid == 0) fail<UnreadableImage>("the {} is damaged: its palette is too short", format);
  return pix;
}

OwnedPix on_canvas(const OwnedPix& frame, ImageSize canvas, int top, int left, uint32_t colour) {
  const OwnedPix source = as_rgb(frame);
  OwnedPix whole =
      owned(pixCreate(static_cast<int>(canvas.width), static_cast<int>(canvas.height), 32));
  pixSetAllArbitrary(whole.get(), colour);
  pixRasterop(whole.get(), left, top, pixGetWidth(source.get()), pixGetHeight(source.get()),
              PIX_SRC, source.get(), 0, 0);
  return whole;
}

Image to_image(const OwnedPix& pix) {
  if (pixGetDepth(pix.get()) == 8 && pixGetColormap(pix.get()) == nullptr) return from_grey(pix);
  const OwnedPix rgb = as_rgb(pix);
  Image image({pixGetHeight(rgb.get()), pixGetWidth(rgb.get())});
  // Each word has red in its highest byte, and alpha in its lowest, which the next pixel
  // overwrites.
  const uint32_t* words = pixGetData(rgb.get());
  uint8_t* out = image.pixel(0);
  const auto copy = [&](size_t size) {
    const uint32_t bytes = __builtin_bswap32(*words++);
    std::memcpy(out, &bytes, size);
    out += Image::kChannels;
  };
  for (int64_t left = image.size().pixels(); left > 1; --left) copy(sizeof *words);
  copy(Image::kChannels);
  return image;
}

}  // namespace tandem
