// model_v1.tdm was compiled from model.onnx, and must stay readable.
#include <sys/mman.h>

#include "integration/importers/tdm_file.h"
#include "integration/training/inference.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace tandem::imported {
namespace {

namespace fs = std::filesystem;

fs::path sample(const std::string& name) {
  return fs::path(TANDEM_SOURCE_DIR) / "tests/integration/samples" / name;
}

std::vector<float> outputs_of(const ModelFile& file) {
  const std::vector inputs{Array::of(random_normal(f32({2, 2, 6, 6}), 1)),
                           Array::of({0, 3, 1, 2, 2, 0}, {2, 3})};
  Inference inference({}, file, inputs);
  return inference.download(inference.run(inference.upload(inputs))).at(0).floats();
}

TEST(Tdm, ReadsVersion1) {
  const ModelFile file = open_model(sample("model_v1.tdm"));
  EXPECT_EQ(outputs_of(file), outputs_of(open_model(sample("model.onnx"))));
  const CompileRecord& record = file.record.value();
  EXPECT_EQ(record.shapes, (NamedShapes{{"images", {2, 2, 6, 6}}, {"tokens", {2, 3}}}));
  EXPECT_EQ(record.split, (UnitGrid{2, 1, 1}));
  EXPECT_TRUE(record.fast_run && record.opt_level == 3 && !record.trains);
  EXPECT_THAT(record.choices, testing::Contains(testing::Key(testing::StartsWith("conv2d"))));
}

TEST(Tdm, WritesWhatItRead) {
  const TemporaryFolder folder;
  const ModelFile file = open_model(sample("model_v1.tdm"));
  write_tdm(folder / "again", *file.network, *file.record);
  const ModelFile again = open_model(folder / "again");
  EXPECT_EQ(outputs_of(again), outputs_of(file));
  EXPECT_EQ(again.record->choices, file.record->choices);
}

TEST(Tdm, RefusesAnyChangedByteOfItsGraphOrWeights) {
  const TemporaryFolder folder;
  const std::string valid = read_file(sample("model_v1.tdm"));
  const auto open = [&](const std::string& bytes) {
    return [&, bytes] { open_model(folder.write("m.tdm", bytes)); };
  };
  for (const size_t place : {size_t{100}, valid.size() - 1}) {
    std::string bytes = valid;
    bytes[place] ^= 1;
    EXPECT_THAT(open(bytes), FailsWith("m.tdm", "checksum"));
    EXPECT_THAT(open(valid.substr(0, place)), FailsWith("m.tdm", "cut off"));
  }
  EXPECT_THAT(open(""), FailsWith("not a .tdm file"));
}

TEST(Tdm, HoldsWeightsPast2GiB) {
  constexpr int64_t kBytes = (int64_t{2} << 30) + 64;
  // Pages that are only read take no memory.
  void* zeros = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(zeros, MAP_FAILED);
  Network network{.names = {"large", "last"}, .outputs = {0, 1}};
  network.weights = {{0, {DType::kU8, {kBytes}, {static_cast<const char*>(zeros), kBytes}}},
                     {1, Array::of({7, 8}, {2})}};
  const TemporaryFolder folder;
  write_tdm(folder / "large.tdm", network, {});
  munmap(zeros, kBytes);
  const ModelFile file = open_model(folder / "large.tdm");
  EXPECT_EQ(file.network->weights.at(0).array.bytes.size(), kBytes);
  EXPECT_EQ(file.network->weights.at(1).array.integers(), (Shape{7, 8}));
}

}  // namespace
}  // namespace tandem::imported
