#include "integration/io/safetensors.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "tests/integration/data/sample_files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

using testing::ElementsAre;

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data) {
  return raw<uint64_t>({header.size()}) + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return (testing::Message() << '"' << name << R"(":{"data_offsets":[)" << offsets
                             << R"(],"dtype":")" << dtype << R"(","shape":[)" << shape << "]}")
      .GetString();
}

class Safetensors : public testing::Test {
 protected:
  SafetensorsReader open(const std::string& bytes) const {
    return SafetensorsReader(folder.write("w.safetensors", bytes));
  }
  auto opening(const std::string& bytes) const {
    return [this, bytes] { open(bytes); };
  }
  auto opening(const std::string& entries, size_t data_bytes) const {
    return opening(file_of("{" + entries + "}", std::string(data_bytes, '\0')));
  }

  TemporaryFolder folder;
};

RC_GTEST_FIXTURE_PROP(Safetensors, ReadsBackWhatWasWritten,
                      (std::vector<float> floats, std::vector<int64_t> integers)) {
  floats.push_back(-0.0F);
  integers.push_back(INT64_MIN);
  const std::string name = *rc::gen::container<std::string>(rc::gen::inRange<char>(0, 127));
  SafetensorsWriter writer;
  writer.add_floats("f" + name, {1, std::ssize(floats)}, [&] { return floats; });
  writer.add_integers("i" + name, {std::ssize(integers)}, integers);
  writer.write(folder / "w", {{name, name}});

  const SafetensorsReader reader(folder / "w");
  RC_ASSERT(raw(reader.read_floats("f" + name)) == raw(floats));
  RC_ASSERT(reader.at("f" + name).shape == (Shape{1, std::ssize(floats)}));
  RC_ASSERT(reader.read_integers("i" + name) == integers);
  RC_ASSERT(reader.metadata() == (Metadata{{name, name}}));
}

TEST_F(Safetensors, WritesAlignedTensorsAndScalars) {
  SafetensorsWriter writer;
  writer.add_floats("a", {1}, [] { return std::vector{1.5F}; });
  writer.add_integers("steps", {}, {7});
  writer.write(folder / "w");
  std::string header =
      "{" + entry("a", "F32", "1", "8,12") + "," + entry("steps", "I64", "", "0,8") + "}";
  header.resize((header.size() + 7) / 8 * 8, ' ');
  EXPECT_EQ(read_file(folder / "w"), file_of(header, raw<int64_t>({7}) + raw<float>({1.5F})));
  EXPECT_THAT(SafetensorsReader(folder / "w").read_integers("steps"), ElementsAre(7));
  EXPECT_THAT([&] { writer.add_integers("a", {}, {1}); }, FailsWith("\"a\"", "taken"));
}

TEST_F(Safetensors, KeepsTheOldFileWhenATensorCannotBeFetched) {
  SafetensorsWriter writer;
  writer.add_floats("a", {1}, []() -> std::vector<float> { throw OutOfMemory("no room"); });
  EXPECT_THROW(writer.write(folder.write("w", "old")), OutOfMemory);
  EXPECT_EQ(read_file(folder / "w"), "old");
}

TEST_F(Safetensors, ConvertsEachFloatTypeAtAnyAlignment) {
  const SafetensorsReader reader = open(file_of(
      "{" + entry("odd", "U8", "1", "0,1") + "," + entry("half", "F16", "5", "1,11") + "," +
          entry("brain", "BF16", "1", "11,13") + "," + entry("double", "F64", "2", "13,29") + "," +
          entry("none", "F32", "0,3", "29,29") + "}",
      "x" + raw<uint16_t>({0x3c00, 0xfbff, 0x0001, 0x7c00, 0x7e00, 0xc020}) +
          raw<double>({0.1, 3})));
  EXPECT_THAT(reader.read_floats("half"),
              ElementsAre(1, -65504, 0x1p-24F, INFINITY, testing::IsNan()));
  EXPECT_THAT(reader.read_floats("brain"), ElementsAre(-2.5F));
  EXPECT_THAT(reader.read_floats("double"), ElementsAre(0.1F, 3));
  EXPECT_THAT(reader.read_floats("none"), ElementsAre());

  EXPECT_THAT([&] { reader.read_floats("odd"); }, FailsWith("w.safetensors", "\"odd\" is U8[1]"));
  EXPECT_THAT([&] { reader.read_integers("half"); }, FailsWith("\"half\" is F16[5]", "I64"));
  EXPECT_THAT([&] { reader.at("absent"); }, FailsWith("w.safetensors has no tensor \"absent\""));
}

TEST_F(Safetensors, RefusesBadHeaders) {
  EXPECT_THAT(opening(""), FailsWith("w.safetensors", "only 0 bytes"));
  EXPECT_THAT(opening("version https://git-lfs.github.com/spec/v1"), FailsWith("git lfs pull"));
  EXPECT_THAT(opening("PK\3\4 an archive"), FailsWith("torch.save"));
  EXPECT_THAT(opening(raw<uint64_t>({UINT64_MAX}) + "{}"), FailsWith("limit is 32"));
  EXPECT_THAT(opening(raw<uint64_t>({3}) + "{}"), FailsWith("cut off"));
  EXPECT_THAT(opening(file_of("[]", "")), FailsWith("not a JSON object"));
  EXPECT_THAT(opening("oops", 0), FailsWith("not valid JSON"));
  EXPECT_THAT(opening("\"a\":" + std::string(100000, '['), 0), FailsWith("nests deeper"));
  EXPECT_THAT(opening(R"("__metadata__":{"epoch":1})", 0), FailsWith("\"epoch\" is not a string"));
}

TEST_F(Safetensors, RefusesBadTensors) {
  const std::string first = entry("a", "F32", "2", "0,8");
  EXPECT_THAT(opening(R"("a":1)", 0), FailsWith("\"a\" has no dtype"));
  EXPECT_THAT(opening(entry("a", "F33", "2", "0,8"), 8),
              FailsWith("\"a\"", "unknown type \"F33\""));
  for (const char* shape : {"-2", "2.0", "\"2\"", "9223372036854775808"}) {
    EXPECT_THAT(opening(entry("a", "F32", shape, "0,8"), 8), FailsWith("\"a\" needs shape"));
  }
  EXPECT_THAT(opening(entry("a", "F32", "4294967296,1073741824", "0,0"), 0),
              FailsWith("overflows"));
  for (const char* offsets : {"0,4", "8,0", "8", "0,8,8"}) {
    EXPECT_THAT(opening(entry("a", "F32", "2", offsets), 8), FailsWith("\"a\"", "takes 8 bytes"));
  }
  EXPECT_THAT(opening(first, 7), FailsWith("cut off", "\"a\""));
  EXPECT_THAT(opening(first, 9), FailsWith("last 1 bytes"));
  EXPECT_THAT(opening(first + "," + first, 8), FailsWith("\"a\" twice"));
  EXPECT_THAT(opening(first + "," + entry("b", "F32", "2", "4,12"), 12),
              FailsWith("\"a\" and \"b\" overlap"));
  EXPECT_THAT(opening(first + "," + entry("b", "F32", "1", "9,13"), 13),
              FailsWith("before tensor \"b\""));
}

TEST_F(Safetensors, ReadsOrRefusesDamagedFiles) {
  const std::string valid =
      file_of(R"({"__metadata__":{"k":"v"},)" + entry("a", "F32", "2,3", "0,24") + "," +
                  entry("b", "F16", "4", "24,32") + "}",
              std::string(32, 'x'));
  int refused = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    try {
      const SafetensorsReader reader = open(mutated(valid, seed));
      for (const auto& [name, tensor] : reader.tensors()) {
        EXPECT_EQ(reader.read_floats(name).size(), tensor.elements);
      }
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("w.safetensors"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tandem
