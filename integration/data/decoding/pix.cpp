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

// Where this thread's text for `stderr` goes instead.
thread_local std::string* complaints = nullptr;

// libjpeg and libpng print to `stderr`, and Leptonica has no way to stop them. Other threads are
// printing meanwhile, so this replaces the stream with one that asks which thread writes.
void filter_stderr() {
  const auto write = [](void* original, const char* text, size_t size) -> ssize_t {
    if (complaints == nullptr)
      return static_cast<ssize_t>(std::fwrite(text, 1, size, static_cast<std::FILE*>(original)));
    complaints->append(text, size);
    return static_cast<ssize_t>(size);
  };
  std::FILE* filter = fopencookie(stderr, "w", {.write = write});
  if (filter == nullptr) throw std::bad_alloc();
  std::setvbuf(filter, nullptr, _IONBF, 0);
  stderr = filter;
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
  std::call_once(once, [] {
    filter_stderr();
    setMsgSeverity(L_SEVERITY_ERROR);
  });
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
