#include "integration/data/image.h"

#include <png.h>

#include "tests/integration/data/sample_files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

using testing::ElementsAre;
using testing::Pointwise;

constexpr ImageSize kSize{19, 21};

MATCHER(WithinTwoLevels, "") { return std::abs(std::get<0>(arg) - std::get<1>(arg)) <= 2; }

Bytes decoded(const std::string& file) { return bytes_of(decode_image(file)); }
Bytes filled(const Bytes& pixel) { return repeated(pixel, kSize.pixels()); }
Bytes noise() { return random_bytes(kSize.pixels() * 3, 1); }

TEST(DecodeImage, GivesRgbForEachKindOfJpeg) {
  EXPECT_EQ(decode_image(encode_jpeg(kSize, noise())).size(), kSize);
  EXPECT_THAT(decoded(encode_jpeg(kSize, filled({200, 100, 30}))),
              Pointwise(WithinTwoLevels(), filled({200, 100, 30})));
  EXPECT_EQ(decoded(encode_jpeg(kSize, filled({77}))), filled({77, 77, 77}));
  EXPECT_EQ(decoded(encode_jpeg(kSize, filled({255, 128, 0, 200}))), filled({200, 100, 0}));
  EXPECT_EQ(decoded(encode_jpeg(kSize, noise(), Progressive::kYes)),
            decoded(encode_jpeg(kSize, noise())));
}

TEST(DecodeImage, GivesRgbForEachKindOfPng) {
  EXPECT_EQ(decoded(encode_png(kSize, noise())), noise());
  EXPECT_EQ(decoded(encode_png(kSize, noise(), {.interlaced = true})), noise());
  const auto pair = [](const Bytes& row, const PngFormat& format) {
    return decoded(encode_png({1, 2}, row, format));
  };
  EXPECT_THAT(pair({5, 9}, {PNG_COLOR_TYPE_GRAY}), ElementsAre(5, 5, 5, 9, 9, 9));
  EXPECT_THAT(pair({0x80}, {PNG_COLOR_TYPE_GRAY, 1}), ElementsAre(255, 255, 255, 0, 0, 0));
  EXPECT_THAT(pair({5, 255, 9, 1}, {PNG_COLOR_TYPE_GRAY, 16}), ElementsAre(5, 5, 5, 9, 9, 9));
  EXPECT_THAT(pair({5, 0, 9, 128}, {PNG_COLOR_TYPE_GRAY_ALPHA}), ElementsAre(5, 5, 5, 9, 9, 9));
  EXPECT_THAT(pair({1, 2, 3, 0, 4, 5, 6, 128}, {PNG_COLOR_TYPE_RGBA}),
              ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(pair({1, 255, 2, 0, 3, 9, 4, 9, 5, 9, 6, 9}, {PNG_COLOR_TYPE_RGB, 16}),
              ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(pair({0x10}, {.colour_type = PNG_COLOR_TYPE_PALETTE,
                            .bit_depth = 4,
                            .palette = {1, 2, 3, 4, 5, 6},
                            .palette_alpha = {0}}),
              ElementsAre(4, 5, 6, 1, 2, 3));
}

TEST(DecodeImage, AcceptsBytesAfterTheImage) {
  for (const std::string& file : {encode_jpeg(kSize, noise()), encode_png(kSize, noise())}) {
    EXPECT_EQ(decoded(file + "trailer"), decoded(file));
  }
}

TEST(DecodeImage, RefusesFilesThatAreCutOff) {
  for (const std::string& file : {encode_jpeg(kSize, noise()), encode_png(kSize, noise()),
                                  encode_jpeg(kSize, noise(), Progressive::kYes)}) {
    for (size_t kept = 8; kept < file.size() - 20; kept += 7) {
      EXPECT_THAT([&] { decode_image(file.substr(0, kept)); },
                  FailsWith<UnreadableImage>("cut off"));
    }
  }
}

TEST(DecodeImage, RefusesOtherFormats) {
  EXPECT_THAT([] { decode_image(""); }, FailsWith<UnreadableImage>("empty"));
  EXPECT_THAT([] { decode_image("<html>"); }, FailsWith<UnreadableImage>("not an image"));
  EXPECT_THAT([] { decode_image("GIF89a"); }, FailsWith<UnreadableImage>("cut off"));
  EXPECT_FALSE(has_image_signature("BMW and Audi, in the order of the folders"));
}

TEST(ReadImage, DoesNotTakeAnUnsupportedImageForADamagedOne) {
  const TemporaryFolder folder;
  const auto path = folder.write("download.jpg", std::string("\0\0\0\x1c"
                                                             "ftypavif",
                                                             12));
  EXPECT_THAT([&] { read_image(path); }, FailsWith("download.jpg is an AVIF", "convert it"));
  EXPECT_THAT([&] { read_image(path); }, testing::Not(testing::Throws<UnreadableImage>()));
  EXPECT_THAT([&] { read_image(folder.write("cut.jpg", "\xff\xd8\xff")); },
              FailsWith<UnreadableImage>("cut.jpg", "cut off"));
}

TEST(DecodeImage, RefusesTooManyPixelsFromTheHeaderAlone) {
  std::string file = encode_jpeg(kSize, noise());
  const size_t frame = file.find("\xff\xc0");
  file.replace(frame + 5, 4, "\xea\x60\xea\x60");
  EXPECT_THAT([&] { decode_image(file); }, FailsWith<UnreadableImage>("60000x60000", "limit"));
}

TEST(DecodeImage, RefusesEndlessScans) {
  std::string file = encode_jpeg(kSize, filled({77}), Progressive::kYes);
  const size_t last_scan = file.rfind("\xff\xda");
  const std::string scan = file.substr(last_scan, file.size() - 2 - last_scan);
  for (int i = 0; i < 600; ++i) file.insert(last_scan, scan);
  EXPECT_THAT([&] { decode_image(file); }, FailsWith<UnreadableImage>("more than 500 scans"));
}

TEST(DecodeImage, DecodesOrRefusesDamagedFiles) {
  for (const std::string& file :
       {encode_jpeg(kSize, noise()), encode_png(kSize, noise()),
        encode_jpeg(kSize, noise(), Progressive::kYes), encode_jpeg(kSize, filled({1, 2, 3, 4}))}) {
    int refused = 0;
    for (uint64_t seed = 0; seed < 300; ++seed) {
      try {
        EXPECT_GT(decode_image(mutated(file, seed)).size().pixels(), 0);
      } catch (const UnreadableImage&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 50);
  }
}

}  // namespace
}  // namespace tandem
