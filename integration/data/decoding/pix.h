// Leptonica's images, and calls into it.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "integration/data/image.h"

struct Pix;

namespace tandem {

struct PixDeleter {
  void operator()(Pix* pix) const;
};
using OwnedPix = std::unique_ptr<Pix, PixDeleter>;

// Takes the result of a call that can fail only for want of memory.
OwnedPix owned(Pix* pix);

// Runs one of Leptonica's readers, and keeps what it prints off stderr. If it fails, the first line
// of that is the cause in the UnreadableImage.
OwnedPix read_silently(std::string_view format, std::string_view bytes,
                       const std::function<Pix*(const uint8_t*, size_t)>& reader);

// The first frame of an animation may cover only a part of it.
OwnedPix on_canvas(const OwnedPix& frame, ImageSize canvas, int top, int left, uint32_t colour);

Image to_image(const OwnedPix& pix);

}  // namespace tandem
