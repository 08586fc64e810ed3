#include "integration/data/transforms.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "tests/integration/data/sample_files.h"

namespace tandem {
namespace {

using testing::ElementsAre;

Image noisy_image(ImageSize size) { return make_image(size, random_bytes(size.pixels() * 3, 1)); }

ImageSize any_size(int64_t most) {
  return {*rc::gen::inRange<int64_t>(1, most + 1), *rc::gen::inRange<int64_t>(1, most + 1)};
}

Region any_region_of(ImageSize whole) {
  const int64_t top = *rc::gen::inRange<int64_t>(0, whole.height);
  const int64_t left = *rc::gen::inRange<int64_t>(0, whole.width);
  return {top,
          left,
          {*rc::gen::inRange<int64_t>(1, whole.height - top + 1),
           *rc::gen::inRange<int64_t>(1, whole.width - left + 1)}};
}

Bytes cropped(const Image& image, const Region& region) {
  Bytes bytes;
  for (int64_t y = 0; y < region.size.height; ++y) {
    const uint8_t* row = image.pixel(region.top + y, region.left);
    bytes.insert(bytes.end(), row, row + region.size.width * 3);
  }
  return bytes;
}

Bytes as_rgb(const Bytes& grey) {
  Bytes rgb;
  for (const uint8_t level : grey) rgb.insert(rgb.end(), 3, level);
  return rgb;
}

// The expected bytes are those of PIL's Image.resize with BILINEAR.
TEST(Resize, MatchesPil) {
  Bytes grey(35);
  for (size_t i = 0; i < grey.size(); ++i) grey[i] = i * 73;
  const Image image = make_image({5, 7}, as_rgb(grey));
  EXPECT_EQ(bytes_of(resize(image, {.size = {5, 7}}, {2, 3})),
            as_rgb({124, 143, 118, 151, 141, 116}));
  EXPECT_EQ(bytes_of(resize(image, {.size = {5, 7}}, {2, 9})),
            as_rgb({174, 106, 104, 161, 218, 76, 76, 132, 181, 253, 131, 102, 159, 216, 74, 74, 130,
                    179}));
}

RC_GTEST_PROP(Resize, KeepsAFlatColour, ()) {
  const ImageSize from = any_size(60);
  const ImageSize to = any_size(60);
  const Image image = make_image(from, repeated({255, 0, 99}, from.pixels()));
  RC_ASSERT(bytes_of(resize(image, {.size = from}, to)) == repeated({255, 0, 99}, to.pixels()));
}

RC_GTEST_PROP(Resize, OnlyCropsAtTheSameScale, ()) {
  const Image image = noisy_image(any_size(40));
  const Region source = any_region_of(image.size());
  RC_ASSERT(bytes_of(resize(image, source, source.size)) == cropped(image, source));
}

RC_GTEST_PROP(Resize, EqualsCroppingScalingAndCroppingInTurn, ()) {
  const Image image = noisy_image(any_size(40));
  const Region source = any_region_of(image.size());
  const ImageSize scaled = any_size(40);
  const Region kept = any_region_of(scaled);
  const Image first = make_image(source.size, cropped(image, source));
  RC_ASSERT(bytes_of(resize(image, source, scaled, kept)) ==
            cropped(resize(first, {.size = source.size}, scaled), kept));
}

TEST(CentreCrop, RoundsHalfMarginsToEven) {
  // A short side of 16 needs no scaling for 14. The margins of 5 and 7 give 2 and 4.
  const Image wide = noisy_image({16, 19});
  EXPECT_EQ(bytes_of(resize_and_centre_crop(wide, {14, 14})), cropped(wide, {1, 2, {14, 14}}));
  const Image tall = noisy_image({21, 16});
  EXPECT_EQ(bytes_of(resize_and_centre_crop(tall, {14, 14})), cropped(tall, {4, 1, {14, 14}}));
}

TEST(CentreCrop, ScalesTheShortSideTo256For224) {
  const Image image = noisy_image({375, 500});
  EXPECT_EQ(bytes_of(resize_and_centre_crop(image, {224, 224})),
            cropped(resize(image, {.size = image.size()}, {256, 341}), {16, 58, {224, 224}}));
}

RC_GTEST_PROP(CentreCrop, GivesTheSizeForAnyProportions, ()) {
  const ImageSize size = any_size(30);
  RC_ASSERT(resize_and_centre_crop(noisy_image(any_size(90)), size).size() == size);
}

RC_GTEST_PROP(RandomCrop, StaysInsideTheImage, (uint64_t seed)) {
  const ImageSize image = any_size(500);
  Random random{seed};
  const Region region = random_crop_region(image, random);
  RC_ASSERT(region.top >= 0 && region.left >= 0 && region.size.pixels() > 0);
  RC_ASSERT(region.top + region.size.height <= image.height);
  RC_ASSERT(region.left + region.size.width <= image.width);
}

TEST(RandomCrop, CoversTheRangesOfAreaAndRatio) {
  Random random{1};
  std::set<double> areas;
  std::set<double> ratios;
  for (int i = 0; i < 5000; ++i) {
    const ImageSize size = random_crop_region({1000, 1000}, random).size;
    areas.insert(static_cast<double>(size.pixels()) / 1e6);
    ratios.insert(static_cast<double>(size.width) / static_cast<double>(size.height));
  }
  EXPECT_NEAR(*areas.begin(), 0.08, 0.005);
  EXPECT_NEAR(*areas.rbegin(), 1, 0.03);
  EXPECT_NEAR(*ratios.begin(), 3.0 / 4, 0.005);
  EXPECT_NEAR(*ratios.rbegin(), 4.0 / 3, 0.005);
}

TEST(RandomCrop, TakesTheCentreOfAStrip) {
  Random random{1};
  EXPECT_EQ(random_crop_region({3, 1000}, random), (Region{0, 498, {3, 4}}));
}

TEST(RandomShift, GivesEachCropOfThePaddedImage) {
  for (const ImageSize size : {ImageSize{6, 7}, ImageSize{2, 3}}) {
    const Image image = noisy_image(size);
    Image padded({size.height + 8, size.width + 8});
    std::ranges::fill(padded.bytes(), 0);
    for (int64_t y = 0; y < size.height; ++y) {
      std::copy_n(image.pixel(y), image.row_bytes(), padded.pixel(y + 4, 4));
    }
    std::set<Bytes> expected;
    for (int64_t i = 0; i < 81; ++i) expected.insert(cropped(padded, {i / 9, i % 9, size}));

    Random random{1};
    std::set<Bytes> seen;
    for (int i = 0; i < 1500; ++i) seen.insert(bytes_of(random_shift(image, random)));
    EXPECT_EQ(seen, expected);
  }
}

TEST(Normalizer, ScalesEachChannelAndFlips) {
  const Normalizer normalizer({0, 0.5F, 1}, {1, 0.25F, 2});
  const Image image = make_image({1, 2}, {0, 0, 0, 255, 255, 255});
  std::vector<float> out(6);
  normalizer.write(image, Flip::kNo, out);
  EXPECT_THAT(out, ElementsAre(0, -2, -0.5, 1, 2, 0));
  normalizer.write(image, Flip::kYes, out);
  EXPECT_THAT(out, ElementsAre(1, 2, 0, 0, -2, -0.5));
}

}  // namespace
}  // namespace tandem
