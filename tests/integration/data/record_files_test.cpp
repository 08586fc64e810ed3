// The formats that keep many images in one file: IDX and CIFAR.
#include <set>

#include "tests/integration/data/sample_files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

class DataFolder : public testing::Test {
 protected:
  Dataset open() const { return open_dataset(folder.path()); }
  auto opening() const {
    return [this] { open(); };
  }

  TemporaryFolder folder;
};

class Idx : public DataFolder {
 protected:
  // The mean is 100 and so is the deviation.
  const std::string images = encode_idx({2, 1, 2}, {0, 200, 200, 0});
  const std::string labels = encode_idx({2}, {3, 1});

  void add_training_files() const {
    folder.write("train-images-idx3-ubyte", images);
    folder.write("train-labels-idx1-ubyte", labels);
  }
};

TEST_F(Idx, RepeatsGreyAndNormalisesByTheTrainingSet) {
  add_training_files();
  folder.write("t10k-images-idx3-ubyte.gz", gzip(encode_idx({1, 1, 2}, {100, 150})));
  folder.write("t10k-labels-idx1-ubyte.gz", gzip(encode_idx({1}, {4})));
  const Dataset data = open();
  EXPECT_EQ(data.classes, 5);
  EXPECT_THAT(data.shapes, ElementsAre(Shape{2, 3, 1, 2}));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(3, 1));
  EXPECT_THAT(load(*data.train, 1, {1, 2}), Pointwise(FloatNear(1e-5F), {1, 1, 1, -1, -1, -1}));
  EXPECT_THAT(load(*data.validation, 0, {1, 2}),
              Pointwise(FloatNear(1e-5F), {0.0, 0.0, 0.0, 0.5, 0.5, 0.5}));
  EXPECT_THAT(load(*data.train, 0, {1, 1}), Each(FloatNear(0, 1e-5F)));
  EXPECT_THAT([&] { data.require_classes(4); }, FailsWith("t10k-labels", "record 0", "label 4"));
}

TEST_F(Idx, GivesGreyToAModelOfOneChannel) {
  add_training_files();
  const auto first = [&] {
    return load(*open_dataset(folder.path(), {.channels = 1}).train, 0, {1, 2}, nullptr, 1);
  };
  EXPECT_THAT(first(), Pointwise(FloatNear(1e-5F), {-1, 1}));
  // Green is lighter than red.
  folder.write("train-images-idx3-ubyte",
               encode_idx({2, 1, 2, 3}, {0, 255, 0, 255, 0, 0, 0, 255, 0, 255, 0, 0}));
  EXPECT_THAT(first(), Pointwise(FloatNear(1e-5F), {1, -1}));
}

TEST_F(Idx, TakesOtherSpellingsAndTorchvisionsLayout) {
  add_training_files();
  const TemporaryFolder other;
  other.write("MNIST/raw/Train-Images.idx3-ubyte", images);
  other.write("MNIST/raw/Train-Images.idx3-ubyte.GZ", gzip(images));
  other.write("MNIST/raw/train_labels_idx1_ubyte", gzip(labels));
  other.write("MNIST/raw/._train_labels_idx1_ubyte", "stray");
  other.write("MNIST/raw/train_labels_idx1_ubyte.md5", "stray");
  EXPECT_EQ(fingerprint_of(open_dataset(other.path())), fingerprint_of(open()));
  folder.write("train-labels-idx1-ubyte", encode_idx({2}, {1, 3}));
  EXPECT_NE(fingerprint_of(open_dataset(other.path())), fingerprint_of(open()));
}

size_t count_variants(const Dataset& data) {
  Random random{1};
  std::set<std::vector<float>> seen;
  for (int i = 0; i < 2500; ++i)
    seen.insert(load(*data.train, 0, {data.shapes[0][2], data.shapes[0][3]}, &random));
  return seen.size();
}

TEST_F(Idx, AugmentsWithEachShiftAndNoFlip) {
  folder.write("train-images-idx3-ubyte", encode_idx({1, 6, 6}, random_bytes(36, 1)));
  folder.write("train-labels-idx1-ubyte", encode_idx({1}, {0}));
  EXPECT_EQ(count_variants(open()), 9 * 9);
  EXPECT_EQ(count_variants(open_dataset(folder.path(), {.mirrors_idx = true})), 9 * 9 * 2);
}

TEST_F(Idx, PrefersTheValidationSplitToTheTestSplit) {
  add_training_files();
  folder.write("t10k-images-idx3-ubyte", images);
  folder.write("t10k-labels-idx1-ubyte", encode_idx({2}, {0, 0}));
  EXPECT_TRUE(open().validates_on_test);
  folder.write("val-images-idx3-ubyte", images);
  folder.write("val-labels-idx1-ubyte", encode_idx({2}, {2, 2}));
  EXPECT_FALSE(open().validates_on_test);
  EXPECT_THAT(labels_of(*open().validation), ElementsAre(2, 2));
}

TEST_F(Idx, NamesWhatIsWrongWithAFile) {
  add_training_files();
  const auto with_images = [&](const std::string& bytes) {
    folder.write("train-images-idx3-ubyte", bytes);
    return opening();
  };
  EXPECT_THAT(with_images(""), FailsWith("train-images", "cut off"));
  EXPECT_THAT(with_images("<html>"), FailsWith("train-images", "not an IDX file"));
  EXPECT_THAT(with_images(images.substr(0, 18)), FailsWith("train-images", "cut off"));
  EXPECT_THAT(with_images(gzip(images).substr(0, 20)), FailsWith("train-images", "cut off"));
  EXPECT_THAT(with_images(images + "x"), FailsWith("more data", "[2,1,2]"));
  EXPECT_THAT(with_images(std::string(images).replace(2, 1, "\x0d")), FailsWith("type 0x0d"));
  EXPECT_THAT(with_images(labels), FailsWith("must be [N,H,W]"));
  EXPECT_THAT(with_images(encode_idx({0, 1, 1}, {})), FailsWith("is empty"));
  EXPECT_THAT(with_images(encode_idx({3, 1, 1}, {1, 2, 3})), FailsWith("train-labels", "3 images"));
  EXPECT_THAT(with_images(encode_idx({2, UINT32_MAX, UINT32_MAX}, {})), FailsWith("limit is 16"));
}

TEST_F(Idx, RefusesAnAmbiguousOrIncompleteFolder) {
  add_training_files();
  folder.write("t10k-images-idx3-ubyte", encode_idx({2, 2, 1}, {1, 2, 3, 4}));
  EXPECT_THAT(opening(), FailsWith("t10k-images", "no file of labels"));
  folder.write("t10k-labels-idx1-ubyte", labels);
  EXPECT_THAT(opening(), FailsWith("1x2", "2x1"));
  folder.write("emnist-train-images-idx3-ubyte", images);
  EXPECT_THAT(opening(), FailsWith("both emnist-train-images"));
  folder.write("train.bin", "");
  EXPECT_THAT(opening(), FailsWith("both CIFAR and IDX"));
}

TEST_F(Idx, NeverReadsDamagedGzipAsOtherData) {
  add_training_files();
  const std::string original = fingerprint_of(open());
  int refused = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    folder.write("train-images-idx3-ubyte", mutated(gzip(images), seed));
    try {
      EXPECT_EQ(fingerprint_of(open()), original) << seed;
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("train-images"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 200);
}

using Cifar = DataFolder;

std::string record(const Bytes& labels, const Bytes& colour = {0, 0, 0}) {
  std::string bytes(labels.begin(), labels.end());
  for (const uint8_t level : colour) bytes.append(1024, static_cast<char>(level));
  return bytes;
}

TEST_F(Cifar, JoinsBatchesAndNormalisesEachChannel) {
  const std::string dark = record({7}, {0, 30, 9});
  const std::string light = record({2}, {200, 10, 9});
  folder.write("cifar-10-batches-bin/data_batch_1.bin", dark);
  folder.write("cifar-10-batches-bin/data_batch_2.BIN", light);
  folder.write("cifar-10-batches-bin/data_batch_3.bin", light);
  folder.write("cifar-10-batches-bin/data_batch_4.bin", dark);
  folder.write("cifar-10-batches-bin/data_batch_5.bin", dark + light);
  folder.write("cifar-10-batches-bin/test_batch.bin", record({1}) + record({9}));
  folder.write("cifar-10-batches-bin/batches.meta.txt", "airplane");
  const Dataset data = open();
  EXPECT_EQ(data.classes, 10);
  EXPECT_THAT(data.shapes, ElementsAre(Shape{6, 3, 32, 32}));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(7, 2, 2, 7, 7, 2));
  EXPECT_THAT(labels_of(*data.validation), ElementsAre(1, 9));
  EXPECT_THAT(load(*data.train, 0, {1, 1}), Pointwise(FloatNear(1e-5F), {-1, 1, 0}));
  EXPECT_THAT([&] { data.require_classes(8); }, FailsWith("test_batch.bin: record 1", "label 9"));
}

TEST_F(Cifar, TakesTheFineLabelOfCifar100AndFlips) {
  const Bytes pixels = random_bytes(3072, 1);
  folder.write("train.bin",
               "\x13\x63" + std::string(pixels.begin(), pixels.end()) + record({3, 40}));
  EXPECT_THAT(opening(), FailsWith("lacks test.bin"));
  folder.write("test.bin", record({0, 0}));
  EXPECT_EQ(open().classes, 100);
  EXPECT_THAT(labels_of(*open().train), ElementsAre(99, 40));
  EXPECT_EQ(count_variants(open()), 9 * 9 * 2);
}

TEST_F(Cifar, RefusesAPartOfTheFiles) {
  const std::array names{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin",
                         "data_batch_4.bin", "data_batch_5.bin", "test_batch.bin"};
  for (const char* name : names) folder.write(name, record({1}));
  for (const char* name : names) {
    std::filesystem::remove(folder / name);
    EXPECT_THAT(opening(), FailsWith(std::string("lacks ") + name + "."));
    folder.write(name, record({1}));
  }
  folder.write("data_batch_7.bin", record({1}));
  EXPECT_THAT(opening(), FailsWith("lacks data_batch_6.bin"));
}

TEST_F(Cifar, NamesWhatIsWrong) {
  folder.write("data_batch_1", "a pickle");
  EXPECT_THAT(opening(), FailsWith("Python version"));
  folder.write("test_batch.bin", record({1}));
  for (const char number : std::string("2345"))
    folder.write(std::string("data_batch_") + number + ".bin", record({1}));
  folder.write("data_batch_1.bin", record({1}).substr(0, 100));
  EXPECT_THAT(opening(), FailsWith("data_batch_1.bin is cut off", "3073"));
  folder.write("data_batch_1.bin", record({1}) + record({200}));
  EXPECT_THAT(opening(), FailsWith("data_batch_1.bin: record 1", "label 200"));
  folder.write("train.bin", record({1, 1}));
  EXPECT_THAT(opening(), FailsWith("both CIFAR-10 and CIFAR-100"));
}

}  // namespace
}  // namespace tandem
