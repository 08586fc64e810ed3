// Each reader checks the size before any pixel is decoded, and gives what PIL does: the first
// frame, with no regard to transparency. Leptonica takes only the plain kind of each format, so a
// reader first reduces the file to that. They throw UnreadableImage and UnsupportedImage.
#pragma once

#include "integration/data/decoding/pix.h"

namespace tandem {

// Refuses one that is cut off, of a rare kind, or too much work, before libjpeg sees it.
void check_jpeg(std::string_view bytes);
Image read_jpeg(std::string_view bytes);
Image read_png(std::string_view bytes);

OwnedPix read_bmp(std::string_view bytes);
OwnedPix read_pnm(std::string_view bytes);
OwnedPix read_gif(std::string_view bytes);
OwnedPix read_webp(std::string_view bytes);
OwnedPix read_tiff(std::string_view bytes);

}  // namespace tandem
