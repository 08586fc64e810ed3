#include <hpdf.h>

#include <memory>

#include "profiler/charts/drawing.h"
#include "runtime/error.h"

namespace tandem::profiler {
namespace {

// The most that PDF allows.
constexpr double kLongestSide = 14400;
constexpr size_t kLongestText = 200;

// PDF's built-in fonts have only Latin letters, so other bytes are spelt out.
std::string in_ascii(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text.substr(0, kLongestText)) {
    result +=
        byte < 0x80 ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  }
  return result;
}

class PdfCanvas final : public Canvas {
 public:
  PdfCanvas(HPDF_Doc document, Spot size)
      : page_(HPDF_AddPage(document)), height_(std::min(size[1], kLongestSide)) {
    HPDF_Page_SetWidth(page_, static_cast<float>(size[0]));
    HPDF_Page_SetHeight(page_, static_cast<float>(height_));
    HPDF_Page_SetFontAndSize(page_, HPDF_GetFont(document, "Helvetica", "WinAnsiEncoding"),
                             kFontSize);
  }

  void line(std::span<const Spot> spots, uint32_t colour) override {
    paint(HPDF_Page_SetRGBStroke, colour);
    HPDF_Page_MoveTo(page_, x_of(spots[0]), y_of(spots[0]));
    for (const Spot& spot : spots.subspan(1)) HPDF_Page_LineTo(page_, x_of(spot), y_of(spot));
    HPDF_Page_Stroke(page_);
  }

  void circle(Spot centre, double radius, uint32_t colour, bool is_filled) override {
    paint(HPDF_Page_SetRGBStroke, colour);
    paint(HPDF_Page_SetRGBFill, is_filled ? colour : 0xffffff);
    HPDF_Page_Circle(page_, x_of(centre), y_of(centre), static_cast<float>(radius));
    HPDF_Page_FillStroke(page_);
  }

  void text(Spot at, const std::string& words, Align align) override {
    const std::string ascii = in_ascii(words);
    const float shift = HPDF_Page_TextWidth(page_, ascii.c_str()) * static_cast<float>(align) / 2;
    paint(HPDF_Page_SetRGBFill, 0);
    HPDF_Page_BeginText(page_);
    HPDF_Page_TextOut(page_, x_of(at) - shift, y_of(at), ascii.c_str());
    HPDF_Page_EndText(page_);
  }

 private:
  static float x_of(Spot spot) { return static_cast<float>(spot[0]); }
  float y_of(Spot spot) const { return static_cast<float>(height_ - spot[1]); }
  void paint(decltype(HPDF_Page_SetRGBFill) set, uint32_t colour) const {
    const auto part = [&](int shift) { return static_cast<float>(colour >> shift & 0xff) / 0xff; };
    set(page_, part(16), part(8), part(0));
  }

  HPDF_Page page_;
  double height_;
};

}  // namespace

std::string format_pdf(std::span<const ChartRow> rows) {
  // With no handler, the library keeps its first error and refuses all later calls.
  const std::unique_ptr<std::remove_pointer_t<HPDF_Doc>, decltype(&HPDF_Free)> document(
      HPDF_New(nullptr, nullptr), HPDF_Free);
  HPDF_SetCompressionMode(document.get(), HPDF_COMP_TEXT);
  for (const ChartRow& row : rows) {
    PdfCanvas canvas(document.get(), size_of(row));
    draw(row, canvas);
  }
  if (HPDF_SaveToStream(document.get()) != HPDF_OK) {
    fail<Error>("cannot make the PDF: libharu gave the error {:#x}", HPDF_GetError(document.get()));
  }
  HPDF_UINT32 size = HPDF_GetStreamSize(document.get());
  std::string bytes(size, 0);
  HPDF_ReadFromStream(document.get(), reinterpret_cast<HPDF_BYTE*>(bytes.data()), &size);
  return bytes;
}

}  // namespace tandem::profiler
