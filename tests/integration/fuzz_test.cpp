// Each reader of Tandem's own, on mutations of a valid file: it reads the file or refuses it, and
// does nothing else. Run it under the sanitizers, with TANDEM_RANDOM_CASES, for a longer search.
#include <cstring>

#include "integration/importers/tdm_file.h"
#include "integration/training/checkpoint.h"
#include "integration/training/inference.h"
#include "integration/training/weights.h"
#include "integration/training/workload.h"
#include "ops/tuning/tuning_cache.h"
#include "runtime/disk_cache.h"
#include "runtime/random.h"
#include "tests/integration/data/sample_files.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

std::string sample(const std::string& name) {
  return read_file(fs::path(TANDEM_SOURCE_DIR) / "tests/integration/samples" / name);
}

// Binary numbers of any width and either order, and JSON's, at the edges of their ranges.
std::string edge_value(Random& random) {
  constexpr std::array<int64_t, 12> kEdges{0,  1,   2,       3,         7,         -1,
                                           -2, 255, 1 << 20, INT32_MAX, INT32_MIN, INT64_MAX};
  constexpr std::array kWords{
      "-1", "0", "1e99", "null", "[]", "{}", "\"\"", "4294967296", "9223372036854775807"};
  if (random.below(5) == 0) return kWords.at(random.below(kWords.size()));
  const int64_t value = kEdges.at(random.below(kEdges.size()));
  std::string bytes(reinterpret_cast<const char*>(&value), 1 << random.below(4));
  if (random.below(4) == 0) std::ranges::reverse(bytes);
  return bytes;
}

// Changes one to three places among the first `reach` bytes. Most changes keep the length.
std::string fuzzed(std::string bytes, size_t reach, Random& random) {
  for (int64_t changes = 1 + random.below(3); changes > 0 && !bytes.empty(); --changes) {
    const auto place = [&] { return random.below(std::min(reach, bytes.size())); };
    const int64_t kind = random.below(16);
    const int64_t at = place();
    const std::string other =
        kind % 2 == 0 ? edge_value(random) : bytes.substr(place(), 1 + random.below(8));
    if (kind < 5) {
      bytes[at] ^= static_cast<char>(1 << random.below(8));
    } else if (kind < 14) {
      bytes.replace(random.below(2) == 0 ? at : at / other.size() * other.size(), other.size(),
                    other);
    } else if (kind == 14) {
      bytes.replace(at, random.below(4), other);
    } else {
      bytes.resize(random.below(std::ssize(bytes)));
    }
  }
  return bytes;
}

class Fuzz : public testing::Test {
 protected:
  // `read` takes the changed bytes, and says whether it accepted them. Some must be, and some not.
  static void search(const std::string& valid, size_t reach,
                     const std::function<bool(std::string)>& read) {
    ASSERT_TRUE(read(valid));
    std::array<int64_t, 2> counts{};
    for (uint64_t seed = 0; seed < random_case_count(400); ++seed) {
      SCOPED_TRACE(seed);
      Random random{seed};
      try {
        ++counts.at(read(fuzzed(valid, reach, random)) ? 1 : 0);
      } catch (const InputError&) {
        ++counts[0];
      } catch (const OutOfMemory&) {
        ++counts[0];
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    }
    EXPECT_THAT(counts, testing::Each(testing::Gt(0)));
    RecordProperty("accepted", counts[1]);
  }

  // Runs the model too, unless it has become large.
  static bool run_model(const fs::path& path) {
    constexpr int64_t kMostBytes = 8 << 20;
    const TrainOptions options{.compile = {.eager = true}};
    const imported::ModelFile file = imported::open_model(path);
    std::vector<imported::Array> inputs;
    for (const Shape& shape : choose_input_shapes(*file.network, shape_request(file, options))) {
      inputs.push_back({DType::kU8, shape});
    }
    imported::Inference inference(options, file, inputs);
    inference.runner().policy().is_dry_run = true;
    inference.prepare();
    if (inference.runner().stats().planned_bytes > kMostBytes) return false;
    for (imported::Array& input : inputs) {
      input = imported::Array::owning(input.type, input.shape,
                                      std::string(imported::count_elements(input.shape), 1));
    }
    return !inference.download(inference.run(inference.upload(inputs))).empty();
  }

  bool load_images() const {
    const Dataset data = open_dataset(folder_.path());
    return !load(*data.train, data.train->size() - 1, {4, 4}).empty();
  }

  TemporaryFolder folder_;
};

// The checksum is made right again, or nothing past it would be reached.
TEST_F(Fuzz, CompiledModels) {
  const std::string valid = sample("model_v1.tdm");
  uint32_t head = 0;
  std::memcpy(&head, valid.data(), sizeof head);
  head += sizeof head;
  search(valid, head, [&](std::string bytes) {
    const uint32_t crc = imported::checksum(std::string_view(bytes).substr(0, head));
    if (bytes.size() >= head + sizeof crc) std::memcpy(&bytes[head], &crc, sizeof crc);
    return run_model(folder_.write("model.tdm", bytes));
  });
}

TEST_F(Fuzz, OnnxModels) {
  const std::string valid = sample("model.onnx");
  search(valid, valid.size(),
         [&](const std::string& bytes) { return run_model(folder_.write("model.onnx", bytes)); });
}

TEST_F(Fuzz, CacheFiles) {
  DiskCache cache(folder_ / "cache");
  for (const char* key : {"one", "two"}) cache.insert(key, "value");
  cache.flush();
  const std::string valid = read_file(folder_ / "cache").substr(sizeof(uint64_t));
  testing::internal::CaptureStderr();
  search(valid, valid.size(), [&](const std::string& bytes) {
    const uint64_t crc = imported::checksum(bytes);
    return DiskCache(
               folder_.write("cache",
                             std::string(reinterpret_cast<const char*>(&crc), sizeof crc) + bytes))
        .find("one")
        .has_value();
  });
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("rebuilding"));
}

TEST_F(Fuzz, CachedTimings) {
  store_trials("fuzz", {{"first", 64, true, 0.5, 3, 1e-6}, {"second"}});
  DiskCache& cache = DiskCache::named("fastrun");
  const std::string valid = cache.find("fuzz").value();
  search(valid, valid.size(), [&](std::string bytes) {
    cache.insert("fuzz", std::move(bytes));
    return !load_trials("fuzz").empty();
  });
}

TEST_F(Fuzz, Checkpoints) {
  const std::string valid = sample("checkpoint_v1.safetensors");
  search(valid, valid.size(), [&](const std::string& bytes) {
    Initializer init(0);
    BatchNorm2d model(init, 2);
    Sgd sgd(model.parameters(), {.momentum = 0.9F});
    const SafetensorsReader file(folder_.write("checkpoint", bytes));
    load_state(file, state_of(model));
    load_optimizer(file, sgd);
    return read_run_record(file).progress.step >= 0 && stored_batches_tracked(file) >= 0;
  });
}

TEST_F(Fuzz, Safetensors) {
  SafetensorsWriter file;
  file.add_floats("images", {2, 3, 2, 2}, [] { return std::vector<float>(24); });
  file.add_integers("labels", {2}, {0, 1});
  file.write(folder_ / "data.safetensors", {{"key", "value"}});
  const std::string valid = read_file(folder_ / "data.safetensors");
  search(valid, valid.size(), [&](const std::string& bytes) {
    const Dataset data = open_dataset(folder_.write("data.safetensors", bytes));
    return !load(*data.train, data.train->size() - 1, {data.shapes[0][2], data.shapes[0][3]})
                .empty();
  });
}

TEST_F(Fuzz, Idx) {
  const std::array files{
      std::pair("train-images-idx3-ubyte", encode_idx({3, 4, 5}, random_bytes(60, 1))),
      std::pair("train-labels-idx1-ubyte", encode_idx({3}, {0, 1, 2}))};
  for (const auto& [name, valid] : files) {
    for (const auto& other : files) folder_.write(other.first, other.second);
    search(valid, 24, [&](const std::string& bytes) {
      folder_.write(name, bytes.size() % 2 == 0 ? bytes : gzip(bytes));
      return load_images();
    });
  }
}

TEST_F(Fuzz, Cifar) {
  using Names = std::vector<std::string>;
  const Names ten{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin",
                  "data_batch_4.bin", "data_batch_5.bin", "test_batch.bin"};
  for (const auto& [names, labels] :
       {std::pair(ten, 1), std::pair(Names{"train.bin", "test.bin"}, 2)}) {
    const std::string record = std::string(labels, 1) + std::string(3072, 'x');
    for (const std::string& name : names) folder_.write(name, record);
    search(record + record, 8, [&](const std::string& bytes) {
      folder_.write(names[names.size() - 2], bytes);
      return load_images();
    });
    for (const std::string& name : names) fs::remove(folder_ / name);
  }
}

}  // namespace
}  // namespace tandem
