#include "integration/data/loader.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <atomic>
#include <numeric>
#include <set>
#include <thread>

#include "tests/integration/data/sample_files.h"
#include "tests/support/errors.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Labels = std::vector<int64_t>;

// A sample's label is its index, and its one pixel is {index, the augmentation's draw, 1}.
struct NumberedSplit : Split {
  explicit NumberedSplit(int64_t size) : count(size) {}

  int64_t size() const override { return count; }
  int64_t label(int64_t index) const override { return index; }
  std::string label_source(int64_t /*index*/) const override { return "a test"; }
  std::filesystem::path source() const override { return "a test"; }
  void add_to(DataFingerprint& /*fingerprint*/) const override {}
  void load(int64_t index, const Fields& /*inputs*/, Random* random,
            std::span<std::byte* const> rows) const override {
    auto* out = reinterpret_cast<float*>(rows[0]);
    ++loads;
    std::this_thread::sleep_for(delay);
    if (index == failing) throw std::length_error("no room");
    if (unreadable.contains(index)) throw UnreadableImage(fmt::format("image {} is bad", index));
    out[0] = static_cast<float>(index);
    out[1] = random != nullptr ? random->uniform(1, 2) : 0;
    out[2] = 1;
  }

  int64_t count;
  std::set<int64_t> unreadable;
  int64_t failing = -1;
  std::chrono::milliseconds delay{0};
  mutable std::atomic<int64_t> loads = 0;
};

std::shared_ptr<NumberedSplit> numbered(int64_t size, std::set<int64_t> unreadable = {}) {
  auto split = std::make_shared<NumberedSplit>(size);
  split->unreadable = std::move(unreadable);
  return split;
}

LoaderOptions options_for(int64_t batch_size, LoaderRole role = LoaderRole::kTraining) {
  return {.role = role, .batch_size = batch_size, .inputs = {image_field({1, 1})}, .threads = 2};
}

std::vector<float> pixels_of(const HostBatch& batch) {
  const auto* first = reinterpret_cast<const float*>(batch.tensors[0].bytes.data());
  return {first, first + batch.tensors[0].type.elements()};
}

// The real rows of an epoch, and the rows that each step has in all.
struct Epoch {
  Labels labels;
  std::vector<float> images;
  std::vector<int64_t> rows;
  std::string warnings;
};

Epoch run(Loader& loader, int64_t epoch = 0, int64_t first_step = 0) {
  Epoch result;
  testing::internal::CaptureStderr();
  loader.start(epoch, first_step);
  while (const HostBatch* batch = loader.next()) {
    std::copy_n(values_of<int64_t>(batch->tensors[1]).begin(), batch->real_rows,
                std::back_inserter(result.labels));
    std::copy_n(pixels_of(*batch).begin(), 3 * batch->real_rows, std::back_inserter(result.images));
    result.rows.push_back(batch->tensors[0].type.dim(0));
  }
  result.warnings = testing::internal::GetCapturedStderr();
  return result;
}

Epoch run(std::shared_ptr<const Split> split, const LoaderOptions& options, int64_t epoch = 0,
          int64_t first_step = 0) {
  Loader loader(std::move(split), options);
  return run(loader, epoch, first_step);
}

Labels counting_to(int64_t count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

TEST(Loader, GivesChannelsLastBatchesAndAShortLastOne) {
  Loader loader(numbered(10), {.batch_size = 4, .inputs = {image_field({5, 7})}});
  EXPECT_EQ(loader.steps_per_epoch(), 3);
  loader.start(0);
  EXPECT_EQ(loader.next()->tensors[0].type,
            TensorType(DType::kF32, {4, 3, 5, 7}, Layout::kChannelsLast));
  EXPECT_THAT(run(numbered(10), options_for(4)).rows, ElementsAre(4, 4, 2));
  EXPECT_THAT(run(numbered(10), options_for(INT64_MAX)).rows, ElementsAre(10));
}

TEST(Loader, ShufflesByEpochAndSeed) {
  LoaderOptions options = options_for(8);
  const Labels first = run(numbered(50), options).labels;
  EXPECT_THAT(first, testing::UnorderedElementsAreArray(counting_to(50)));
  EXPECT_NE(first, counting_to(50));
  EXPECT_NE(run(numbered(50), options, /*epoch=*/1).labels, first);
  options.seed = 1;
  EXPECT_NE(run(numbered(50), options).labels, first);
  EXPECT_NE(run(numbered(50), options).labels, run(numbered(50), options_for(8), 1).labels);
}

TEST(Loader, AugmentsAnewEachEpochAndOnlyInTraining) {
  LoaderOptions options = options_for(1);
  EXPECT_NE(run(numbered(1), options, 0).images, run(numbered(1), options, 1).images);
  EXPECT_THAT(run(numbered(1), options_for(1, LoaderRole::kValidation)).images,
              ElementsAre(0, 0, 1));
  options.augment = false;
  EXPECT_THAT(run(numbered(1), options).images, ElementsAre(0, 0, 1));
}

RC_GTEST_PROP(Loader, ResumesWithTheSameBitsOnAnyThreads, (uint64_t seed, uint8_t epoch)) {
  const int64_t size = *rc::gen::inRange(2, 60);
  const auto split = numbered(size, {*rc::gen::inRange<int64_t>(0, size)});
  LoaderOptions options = options_for(*rc::gen::inRange(1, 9));
  options.seed = seed;
  options.threads = 1;
  const Epoch whole = run(split, options, epoch);

  options.threads = *rc::gen::inRange(2, 7);
  Loader resumed(split, options);
  resumed.start(epoch + 1);
  const int64_t step = *rc::gen::inRange<int64_t>(0, resumed.steps_per_epoch() + 1);
  const int64_t done = std::min(step * options.batch_size, size);
  RC_ASSERT(run(resumed, epoch, step).images ==
            std::vector(whole.images.begin() + 3 * done, whole.images.end()));
}

RC_GTEST_PROP(Loader, ValidatesEachReadableImageOnceOverTheRanks, ()) {
  const int64_t size = *rc::gen::inRange(2, 40);
  const int64_t unreadable = *rc::gen::inRange<int64_t>(0, size);
  LoaderOptions options = options_for(*rc::gen::inRange(1, 9), LoaderRole::kValidation);
  options.ranks = *rc::gen::inRange(1, 5);
  Labels seen{unreadable};
  std::set<std::vector<int64_t>> shapes{run(numbered(size), options).rows};
  for (; options.rank < options.ranks; ++options.rank) {
    const Epoch epoch = run(numbered(size, {unreadable}), options);
    seen.insert(seen.end(), epoch.labels.begin(), epoch.labels.end());
    shapes.insert(epoch.rows);
  }
  std::ranges::sort(seen);
  RC_ASSERT(seen == counting_to(size));
  RC_ASSERT(shapes.size() == 1U);
}

TEST(Loader, PutsPaddingAfterTheRealRows) {
  Loader loader(numbered(3, {1}), options_for(3, LoaderRole::kValidation));
  loader.start(0);
  const HostBatch* batch = loader.next();
  EXPECT_EQ(batch->real_rows, 2);
  EXPECT_THAT(values_of<int64_t>(batch->tensors[1]), ElementsAre(0, 2, 0));
  EXPECT_THAT(pixels_of(*batch), ElementsAre(0, 0, 1, 2, 0, 1, 0, 0, 0));
}

TEST(Loader, GivesEachRankItsSliceOfTheGlobalBatch) {
  const auto split = numbered(9);
  LoaderOptions options = options_for(2);
  options.shuffle = false;
  options.ranks = 2;
  EXPECT_THAT(run(split, options).labels, ElementsAre(0, 1, 4, 5, 8));
  options.rank = 1;
  EXPECT_THAT(run(split, options).labels, ElementsAre(2, 3, 6, 7, 0));
}

TEST(Loader, SubstitutesForAnUnreadableImageAndWarnsOnce) {
  Loader loader(numbered(10, {3}), options_for(4));
  const Epoch first = run(loader, 0);
  EXPECT_THAT(first.rows, ElementsAre(4, 4, 2));
  EXPECT_EQ(first.labels.size(), 10);
  EXPECT_THAT(first.labels, testing::Not(testing::Contains(3)));
  for (size_t row = 0; row < 10; ++row) EXPECT_EQ(first.images[3 * row], first.labels[row]);
  EXPECT_EQ(first.warnings, "warning: skipping an image: image 3 is bad\n");
  EXPECT_EQ(run(loader, 1).warnings, "");
  EXPECT_EQ(loader.skipped_images(), 1);
}

TEST(Loader, RefusesAnUnreadableImageWhereEachMustCount) {
  LoaderOptions options = options_for(3, LoaderRole::kValidation);
  options.skips_unreadable = false;
  Loader loader(numbered(3, {1}), options);
  loader.start(0);
  EXPECT_THAT([&] { loader.next(); }, FailsWith("image 1 is bad", "remove it"));
}

TEST(Loader, FailsWhenNoImageCanBeRead) {
  for (const LoaderRole role : {LoaderRole::kTraining, LoaderRole::kValidation}) {
    Loader loader(numbered(3, {0, 1, 2}), options_for(3, role));
    loader.start(0);
    EXPECT_THAT([&] { loader.next(); }, FailsWith("none of 3 images", "is bad"));
  }
}

TEST(Loader, RethrowsAWorkersFailureAtItsStep) {
  const auto split = numbered(8);
  split->failing = 3;
  Loader loader(split, options_for(2, LoaderRole::kValidation));
  loader.start(0);
  EXPECT_THAT(values_of<int64_t>(loader.next()->tensors[1]), ElementsAre(0, 1));
  EXPECT_THROW(loader.next(), std::length_error);
}

TEST(Loader, PrefetchesOneBatchAndNoMore) {
  const auto split = numbered(1000);
  Loader loader(split, options_for(10));
  loader.start(0);
  loader.next();
  for (int i = 0; i < 10000 && split->loads < 20; ++i) std::this_thread::sleep_for(1ms);
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(split->loads, 20);
}

TEST(Loader, ReportsTheTimeSpentWaiting) {
  const auto split = numbered(8);
  split->delay = 50ms;
  Loader loader(split, options_for(4));
  EXPECT_EQ(loader.wait_seconds(), 0);
  run(loader);
  EXPECT_GT(loader.wait_seconds(), 0.05);
}

TEST(Loader, StopsWithoutFinishingTheBatch) {
  const auto split = numbered(2000);
  split->delay = 10ms;
  Loader(split, options_for(2000)).start(0);
  EXPECT_LT(split->loads, 1000);
}

TEST(Loader, RefusesBadOptions) {
  const auto with = [](const LoaderOptions& options) {
    return [options] { const Loader loader(numbered(10000), options); };
  };
  EXPECT_THAT(with(options_for(0)), FailsWith("batch size", "not 0"));
  EXPECT_THAT(with({.threads = -1}), FailsWith("threads", "-1"));
  EXPECT_THAT(with({.rank = 2, .ranks = 2}), FailsWith("rank 2"));
  EXPECT_THAT(with({.batch_size = 10000, .inputs = {image_field({16000, 16000})}}),
              FailsWith<OutOfMemory>("TiB"));
  EXPECT_THAT([] { Loader(numbered(4), options_for(2)).start(0, 3); },
              FailsWith("step 3", "2 steps"));
}

}  // namespace
}  // namespace tandem
