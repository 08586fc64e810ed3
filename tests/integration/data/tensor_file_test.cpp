#include <cstring>
#include <numeric>
#include <set>

#include "integration/data/loader.h"
#include "integration/io/safetensors.h"
#include "tests/integration/data/sample_files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

using testing::ElementsAre;

class TensorFile : public testing::Test {
 protected:
  template <class T>
  void store(const std::string& name, DType dtype, const Shape& shape,
             const std::vector<T>& values) {
    tensors_[name] = {{stored_name(dtype), shape, std::ssize(values)},
                      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
  }

  Dataset open(const std::vector<int64_t>& labels, const DataRequest& request = {}) {
    SafetensorsWriter writer;
    for (auto& [name, entry] : tensors_) {
      entry.first.bytes = entry.second;
      writer.add_stored(name, entry.first);
    }
    writer.add_integers("labels", {std::ssize(labels)}, labels);
    writer.write(folder / "data.safetensors");
    return open_dataset(folder / "data.safetensors", request);
  }

  // The images count up from 0.
  void store_images(const Shape& shape, const std::string& name = "images") {
    std::vector<float> images(TensorType(DType::kF32, shape).elements());
    std::iota(images.begin(), images.end(), 0);
    store(name, DType::kF32, shape, images);
  }

  TemporaryFolder folder;

 private:
  std::map<std::string, std::pair<StoredTensor, std::string>> tensors_;
};

TEST_F(TensorFile, IsUsedAsItIsButChannelsLast) {
  store_images({2, 2, 1, 3});
  const Dataset data = open({4, 0});
  EXPECT_EQ(data.classes, 5);
  EXPECT_TRUE(data.may_have_more_classes);
  EXPECT_THAT(data.shapes, ElementsAre(Shape{2, 2, 1, 3}));
  Random random{1};
  EXPECT_THAT(load(*data.train, 1, {1, 3}, &random, 2), ElementsAre(6, 9, 7, 10, 8, 11));
}

TEST_F(TensorFile, TakesImagesInEitherOrderForAModelWithChannelsLast) {
  const DataRequest request{.inputs = {{"x"}}, .channels = 2, .has_channels_last = true};
  const auto first = [&] { return load(*open({0}, request).train, 0, {1, 3}, nullptr, 2); };
  store_images({1, 2, 1, 3});
  EXPECT_THAT(first(), ElementsAre(0, 3, 1, 4, 2, 5));
  store_images({1, 1, 3, 2}, "x");
  EXPECT_THAT(first(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(TensorFile, GivesEachInputExactlyInTheModelsType) {
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  store<int64_t>("ids", DType::kI64, {2, 2}, {kOdd, -kOdd, 3, 4});
  store<int64_t>("narrow", DType::kI64, {2}, {INT32_MAX, INT32_MIN});
  store<uint8_t>("mask", DType::kU8, {2, 1}, {1, 0});
  store<double>("exact", DType::kF64, {2}, {0.1, 1e300});
  store<double>("rounded", DType::kF64, {2}, {0.1, -2});
  const Fields inputs{{"ids", {DType::kI64, {1, 2}}},
                      {"narrow", {DType::kI32, {1}}},
                      {"mask", {DType::kBool, {1, 1}}},
                      {"exact", {DType::kF64, {1}}},
                      {"rounded", {DType::kF32, {1}}}};
  DataRequest request{.inputs = {}, .takes_images = false};
  for (const Field& input : inputs) request.inputs.push_back({input.name, input.type.dtype()});

  Loader loader(open({1, 0}, request).train, {.role = LoaderRole::kValidation, .inputs = inputs});
  loader.start(0);
  const std::vector<HostTensor>& batch = loader.next()->tensors;
  EXPECT_EQ(batch[1].name, "narrow");
  EXPECT_EQ(batch[1].type, TensorType(DType::kI32, {2}));
  EXPECT_THAT(values_of<int64_t>(batch[0]), ElementsAre(kOdd, -kOdd, 3, 4));
  EXPECT_THAT(values_of<int32_t>(batch[1]), ElementsAre(INT32_MAX, INT32_MIN));
  EXPECT_THAT(values_of<uint8_t>(batch[2]), ElementsAre(1, 0));
  EXPECT_THAT(values_of<double>(batch[3]), ElementsAre(0.1, 1e300));
  EXPECT_THAT(values_of<float>(batch[4]), ElementsAre(0.1F, -2));
}

TEST_F(TensorFile, RefusesIntegersThatTheModelCannotTake) {
  const auto taking = [&](const WantedInput& input) {
    return [=, this] { open({0}, {.inputs = {input}, .takes_images = false}); };
  };
  store<int64_t>("x", DType::kI64, {1, 2}, {int64_t{1} << 31, -1});
  EXPECT_THAT(taking({"x", DType::kI32}), FailsWith("\"x\" holds 2147483648", "I32"));
  EXPECT_THAT(taking({"x", DType::kU64}), FailsWith("holds -1", "U64"));
  EXPECT_THAT(taking({"x", DType::kBool}), FailsWith("BOOL"));
  EXPECT_THAT(taking({"x", DType::kF32}), FailsWith("is I64[1,2], but the model takes F32"));
  EXPECT_THAT(taking({"x", DType::kI64, 50}), FailsWith("table of 50 entries"));
  store<uint64_t>("x", DType::kU64, {1}, {UINT64_MAX});
  EXPECT_THAT(taking({"x", DType::kI64}), FailsWith("holds 18446744073709551615"));
  EXPECT_THAT(taking({"y", DType::kI64}), FailsWith("lacks the model's input \"y\""));
}

TEST_F(TensorFile, FingerprintCoversEveryByte) {
  std::vector<float> values(100);
  std::vector<int64_t> labels(100);
  std::set<std::string> seen;
  for (size_t row = 0; row < values.size(); ++row) {
    values[row] = 1;
    store("images", DType::kF32, {100, 1, 1, 1}, values);
    seen.insert(fingerprint_of(open(labels)));
    labels[row] = 1;
    seen.insert(fingerprint_of(open(labels)));
  }
  EXPECT_EQ(seen.size(), 200);
}

TEST_F(TensorFile, ErrorsNameTheFileAndTheTensor) {
  store_images({2, 3, 4});
  EXPECT_THAT([&] { open({0, 1}); }, FailsWith("data.safetensors", "\"images\" is F32[2,3,4]"));
  store_images({2, 3, 2, 2});
  EXPECT_THAT([&] { open({0}); }, FailsWith("\"labels\" is I64[1]", "I64[2]"));
  for (const int64_t label : {int64_t{-1}, int64_t{10}, INT64_MAX}) {
    EXPECT_THAT([&] { open({0, label}).require_classes(10); },
                FailsWith("data.safetensors: row 1 of tensor \"labels\"", std::to_string(label)));
  }
  EXPECT_THAT([&] { load(*open({0, 1}).train, 0, {8, 8}); }, FailsWith("F32[2,3,2,2]", "8x8"));
  EXPECT_THAT([&] { open_dataset(folder.path()); },
              FailsWith("data.safetensors, give the path of that file"));
}

}  // namespace
}  // namespace tandem
