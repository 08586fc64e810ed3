#include <set>

#include "integration/data/folder_split.h"
#include "integration/data/loader.h"
#include "tests/integration/data/sample_files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

class ImageFolders : public testing::Test {
 protected:
  void add(std::initializer_list<const char*> names, uint64_t seed = 1) const {
    for (const char* name : names) folder.write(name, encode_png({9, 12}, random_bytes(324, seed)));
  }
  Dataset open() const { return open_dataset(folder.path()); }
  auto opening() const {
    return [this] { open(); };
  }
  std::vector<std::string> files_of(const Split& split) const {
    std::vector<std::string> files(split.size());
    for (int64_t i = 0; i < split.size(); ++i) {
      files[i] = fs::path(split.label_source(i)).lexically_relative(folder.path());
    }
    return files;
  }

  TemporaryFolder folder;
};

TEST_F(ImageFolders, NumbersClassesAndOrdersFilesAsTorchvisionDoes) {
  add({"ant/z.png", "ant/a/b/1.png", "ant/a-x/1.png", "ant/a/2.png", "Zebra/1.png", "10/1.png",
       "9/1.png"});
  const Dataset data = open();
  EXPECT_EQ(data.classes, 4);
  EXPECT_TRUE(data.shapes.empty());
  EXPECT_EQ(data.validation, nullptr);
  EXPECT_THAT(files_of(*data.train), ElementsAre("10/1.png", "9/1.png", "Zebra/1.png", "ant/z.png",
                                                 "ant/a/2.png", "ant/a-x/1.png", "ant/a/b/1.png"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 1, 2, 3, 3, 3, 3));
}

TEST_F(ImageFolders, MapsValidationClassesByName) {
  add({"Train/a/1.png", "Train/b/1.png", "Train/c/1.png", "Validation/c/1.png", "test/1.png"});
  EXPECT_EQ(open().classes, 3);
  EXPECT_THAT(labels_of(*open().validation), ElementsAre(2));
  add({"Validation/bb/1.png"});
  EXPECT_THAT(opening(), FailsWith("Validation/bb is not a class"));
}

TEST_F(ImageFolders, FallsBackOnTheTestSplit) {
  const auto inferring = [&] { return open_dataset(folder.path(), {.trains = false}); };
  add({"train/a/1.png", "train/b/1.png", "test/1.png", "test/unknown/1.png"});
  EXPECT_EQ(open().validation, nullptr);
  EXPECT_THAT(open().test_problem, HasSubstr("test has no folder that is named as a class"));
  EXPECT_THAT(inferring, FailsWith("cannot be scored"));
  add({"test/b/1.png"});
  EXPECT_THAT(opening(), FailsWith("test/unknown is not a class"));
  fs::remove_all(folder / "test/unknown");
  EXPECT_THAT(files_of(*open().validation), ElementsAre("test/b/1.png"));
  EXPECT_TRUE(open().validates_on_test);
  add({"val/a/1.png"});
  EXPECT_THAT(files_of(*open().validation), ElementsAre("val/a/1.png"));
  fs::create_directory(folder / "val/b");
  EXPECT_THAT(opening(), FailsWith("val/b holds no images"));
  fs::remove(folder / "val/b");
  fs::remove_all(folder / "train");
  EXPECT_THAT(files_of(*inferring().train), ElementsAre("val/a/1.png"));
}

TEST_F(ImageFolders, KeepsTheNumbersOfKnownClasses) {
  const auto knowing = [&] {
    return open_dataset(folder.path(), {.class_names = {"c", "a", "b"}});
  };
  add({"train/b/1.png", "train/c/1.png", "val/a/1.png"});
  EXPECT_THAT(labels_of(*knowing().train), ElementsAre(2, 0));
  EXPECT_THAT(labels_of(*knowing().validation), ElementsAre(1));
  add({"train/a/1.png", "train/new/1.png"});
  EXPECT_THAT(knowing().class_names, ElementsAre("a", "b", "c", "new"));
}

TEST_F(ImageFolders, CountsAllThatImageFolderReads) {
  for (const char* name : {"1.jpg", "1.JPEG", "1.Png", "1.ppm", "1.BMP", "1.pgm", "1.tif", "1.TIFF",
                           "1.WebP", ".hidden.png", ".more/1.png"}) {
    folder.write(std::string("a/") + name, "listed by its name");
  }
  add({"a/.1.jpg.partial", "a/.ipynb_checkpoints/1-checkpoint.png"});
  EXPECT_EQ(open().train->size(), 11);
}

TEST_F(ImageFolders, GoesByContentAndIgnoresStrayFiles) {
  add({"a/1.JPEG", "a/no_extension", "a/._1.JPEG", ".ipynb_checkpoints/1.png", "__MACOSX/a/1.png",
       "preview.png"});
  for (const char* name : {".DS_Store", "a/.DS_Store", "a/Thumbs.db", "a/notes.txt"}) {
    folder.write(name, "stray");
  }
  const Dataset data = open();
  EXPECT_THAT(files_of(*data.train), ElementsAre("a/1.JPEG", "a/no_extension"));
  EXPECT_EQ(load(*data.train, 0, {8, 8}), load(*data.train, 1, {8, 8}));
}

TEST_F(ImageFolders, FollowsLinksButNotInCircles) {
  add({"a/1.png", "b/1.png", ".store/x/1.png", ".store/y/1.png"});
  fs::create_directory_symlink(".", folder / "self");
  fs::create_directory_symlink("..", folder / "a/up");
  fs::create_directory_symlink("knot", folder / "a/knot");
  fs::create_directory_symlink("../.store/x", folder / "b/x");
  fs::create_directory_symlink("../y", folder / ".store/x/y");
  fs::create_directory_symlink("../x", folder / ".store/y/x");
  EXPECT_THAT(files_of(*open().train),
              ElementsAre("a/1.png", "b/1.png", "b/x/1.png", "b/x/y/1.png"));
}

TEST_F(ImageFolders, LooksInsideAWrapperFolder) {
  add({"pets/train/a/1.png", "pets/train/b/1.png", "pets/val/b/1.png"});
  EXPECT_THAT(labels_of(*open().validation), ElementsAre(1));
}

TEST_F(ImageFolders, TellsAClassNamedTrainFromTheSplit) {
  add({"bus/1.png", "train/1.png"});
  EXPECT_THAT(labels_of(*open().train), ElementsAre(0, 1));
  add({"train/steam/1.png"});
  EXPECT_THAT(opening(), FailsWith("may be the training set", "bus"));
  fs::remove_all(folder / "bus");
  EXPECT_THAT(files_of(*open().train), ElementsAre("train/steam/1.png"));
}

TEST_F(ImageFolders, NamesWhatIsWrongWithALayout) {
  EXPECT_THAT(opening(), FailsWith(folder.path().string(), "holds no data"));
  add({"val/a/1.png"});
  EXPECT_THAT(opening(), FailsWith("no train folder"));
  add({"train/1.png"});
  EXPECT_THAT(opening(), FailsWith("train has no class folders"));
  folder.write("train/a/notes.txt", "stray");
  EXPECT_THAT(opening(), FailsWith("train/a holds no images"));
  add({"train/a/1.png", "valid/1.png"});
  EXPECT_THAT(opening(), FailsWith("both val and valid"));
  fs::remove_all(folder / "val");
  EXPECT_THAT(opening(), FailsWith("valid has no class folders"));
  EXPECT_THAT([&] { open_dataset(folder / "absent"); }, FailsWith("absent", "No such file"));
  EXPECT_THAT([&] { open_dataset(folder / "train/1.png"); }, FailsWith("1.png", "give the folder"));
}

TEST_F(ImageFolders, NamesTheFileOfALabelOutsideTheClasses) {
  add({"a/1.png", "b/1.png", "c/1.png"});
  EXPECT_NO_THROW(open().require_classes(3));
  EXPECT_THAT([&] { open().require_classes(2); }, FailsWith("c/1.png", "label 2", "2 classes"));
}

TEST_F(ImageFolders, NormalisesAsImageNet) {
  folder.write("a/1.png", encode_png({9, 12}, repeated({255, 0, 51}, 108)));
  EXPECT_THAT(load(*open().train, 0, {1, 1}),
              Pointwise(FloatNear(1e-4F), {2.2489F, -2.0357F, -0.9156F}));
}

TEST_F(ImageFolders, GivesGreyToAModelOfOneChannel) {
  folder.write("a/1.png", encode_png({9, 12}, repeated({255, 0, 51}, 108)));
  // PIL's convert("L") gives 82.
  EXPECT_THAT(load(*open_dataset(folder.path(), {.channels = 1}).train, 0, {1, 1}, nullptr, 1),
              ElementsAre(FloatNear((82 / 255.0F - 0.449F) / 0.226F, 1e-5F)));
  EXPECT_THAT([&] { open_dataset(folder.path(), {.channels = 2}); }, FailsWith("grey or colour"));
  EXPECT_THAT([&] { open_dataset(folder.path(), {.takes_images = false}); }, FailsWith("by name"));
}

TEST_F(ImageFolders, GivesImagesInTheModelsFloatType) {
  add({"a/1.png"});
  const Dataset data = open();
  std::vector<double> wide(12);
  data.train->load(0, {image_field({2, 2}, 3, DType::kF64)}, nullptr,
                   std::array{reinterpret_cast<std::byte*>(wide.data())});
  EXPECT_THAT(wide, testing::ElementsAreArray(load(*data.train, 0, {2, 2})));
  EXPECT_THAT([&] { load(*data.train, 0, {20000, 4}); }, FailsWith("image size", "20000x4"));
}

TEST_F(ImageFolders, AugmentsByTheRandomStream) {
  add({"a/1.png"});
  const Dataset data = open();
  std::set<std::vector<float>> seen;
  for (const uint64_t seed : {1, 2, 3, 1, 2, 3}) {
    Random random{seed};
    seen.insert(load(*data.train, 0, {8, 8}, &random));
  }
  EXPECT_EQ(seen.size(), 3);
}

TEST_F(ImageFolders, FingerprintSurvivesAMoveButNoChange) {
  add({"old/a/1.png", "old/b/1.png"});
  const std::string original = fingerprint_of(open());
  fs::rename(folder / "old", folder / "new");
  EXPECT_EQ(fingerprint_of(open()), original);
  add({"new/b/1.png"}, /*seed=*/2);
  EXPECT_NE(fingerprint_of(open()), original);
}

TEST_F(ImageFolders, FingerprintNoticesEachFileOfEitherSplit) {
  std::vector<std::string> names{"val/a/1.png"};
  for (int index = 0; index < 50; ++index)
    names.push_back("train/a/" + std::to_string(index) + ".png");
  for (const std::string& name : names) folder.write(name, "old");
  std::set<std::string> seen{fingerprint_of(open())};
  for (const std::string& name : names) {
    folder.write(name, "new");
    seen.insert(fingerprint_of(open()));
  }
  EXPECT_EQ(seen.size(), names.size() + 1);
  EXPECT_FALSE(open().fingerprint().file_times);
}

TEST_F(ImageFolders, FingerprintOfLargeFoldersHasSizesAndTimes) {
  add({"a/1.png", "a/2.png"});
  fs::resize_file(folder / "a/1.png", FolderSplit::kMostBytesToRead);
  const DataFingerprint original = open().fingerprint();
  const fs::path small = folder / "a/2.png";
  fs::last_write_time(small, fs::last_write_time(small) + std::chrono::seconds(1));
  EXPECT_EQ(fingerprint_of(open()), original.contents.text());
  EXPECT_NE(open().fingerprint().file_times.value().text(), original.file_times.value().text());
  fs::resize_file(small, 1);
  EXPECT_NE(fingerprint_of(open()), original.contents.text());
}

TEST_F(ImageFolders, LoaderSkipsACutOffJpegAndABrokenLink) {
  add({"a/1.png", "b/1.png"});
  const std::string jpeg = encode_jpeg({32, 32}, random_bytes(3072, 1));
  folder.write("a/cut.jpg", jpeg.substr(0, jpeg.size() / 2));
  fs::create_symlink("absent", folder / "b/link.jpg");
  Loader loader(open().train, {.role = LoaderRole::kValidation, .inputs = {image_field({8, 8})}});
  loader.start(0);

  testing::internal::CaptureStderr();
  const HostBatch* batch = loader.next();
  const std::string warnings = testing::internal::GetCapturedStderr();

  EXPECT_THAT(warnings, HasSubstr("a/cut.jpg: the JPEG is cut off"));
  EXPECT_THAT(warnings, HasSubstr("b/link.jpg: No such file"));
  EXPECT_EQ(batch->real_rows, 2);
  EXPECT_EQ(loader.skipped_images(), 2);
}

}  // namespace
}  // namespace tandem
