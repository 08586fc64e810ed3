// Checkpoints and reports. The samples must stay readable.
#include "tests/support/files.h"

#include <cmath>

#include "integration/training/checkpoint.h"
#include "integration/training/report.h"
#include "tests/support/errors.h"

namespace tandem {
namespace {

using testing::ElementsAre;
using testing::Pair;

std::filesystem::path sample(const std::string& name) {
  return std::filesystem::path(TANDEM_SOURCE_DIR) / "tests/integration/samples" / name;
}

class Checkpoint : public testing::Test {
 protected:
  SafetensorsReader with_metadata(const Metadata& metadata) {
    SafetensorsWriter file;
    add_weights(file, state_of(model_), 0);
    file.write(folder_ / "edited", metadata);
    return SafetensorsReader(folder_ / "edited");
  }

  TemporaryFolder folder_;
  Initializer init_{0};
  BatchNorm2d model_{init_, 2};
  Sgd sgd_{model_.parameters(), {.momentum = 0.9F}};
};

TEST_F(Checkpoint, ReadsVersion1) {
  const std::unique_ptr<SafetensorsReader> opened =
      open_weights(sample("checkpoint_v1.safetensors"));
  const SafetensorsReader& file = *opened;
  load_state(file, state_of(model_));
  load_optimizer(file, sgd_);
  EXPECT_THAT(model_.parameters()[0].tensor.values(), ElementsAre(1.5F, 2.5F));
  EXPECT_THAT(model_.buffers()[1].tensor.values(), ElementsAre(3, 4));
  EXPECT_THAT(sgd_.velocities()[1].tensor.values(), ElementsAre(-1, -2));
  EXPECT_EQ(stored_batches_tracked(file), 7);

  const RunRecord record = read_run_record(file);
  EXPECT_EQ(record.first_version, 1);
  EXPECT_EQ(record.recipe.at("--lr"), "0.01");
  EXPECT_EQ(record.progress.step, 7);
  EXPECT_EQ(record.progress.end_step, 10);
  ASSERT_EQ(record.progress.epochs.size(), 1);
  EXPECT_EQ(record.progress.epochs[0].validation.top1(), 0.25);
  EXPECT_EQ(record.progress.unfinished.images, 8);
  EXPECT_THAT(record.algorithms, ElementsAre(Pair("a problem", "an algorithm")));
}

TEST_F(Checkpoint, NoticesAnyChangedBit) {
  write_checkpoint(folder_ / "file", {.recipe = {{"--lr", "0.1"}}}, state_of(model_), 3, &sgd_,
                   {"a", "b"});
  EXPECT_EQ(read_run_record(*open_weights(folder_ / "file")).version, 2);
  const std::string whole = read_file(folder_ / "file");
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string bytes = whole;
    bytes[at] = static_cast<char>(bytes[at] ^ 1 << at % 8);
    // The header's padding may end as a C string does.
    if (bytes[at] == 0 && whole[at] == ' ') continue;
    EXPECT_THAT([&] { open_weights(folder_.write("changed", bytes)); }, FailsWith("changed")) << at;
  }
}

TEST_F(Checkpoint, IsToldFromOtherFilesEvenWhenCutOff) {
  const std::string whole = read_file(sample("checkpoint_v1.safetensors"));
  EXPECT_TRUE(is_checkpoint(folder_.write("cut", whole.substr(0, whole.size() - 5))));
  EXPECT_FALSE(is_checkpoint(with_metadata({{"format", "pt"}}).path()));
  EXPECT_FALSE(is_checkpoint(folder_ / "absent"));
}

TEST_F(Checkpoint, FindsStateThatIsNotFinite) {
  EXPECT_EQ(first_not_finite(state_of(model_), &sgd_), std::nullopt);
  const Tensor overflowed = full({DType::kF32, {2}}, INFINITY);
  Tensor(sgd_.velocities()[1].tensor).assign(overflowed);
  EXPECT_EQ(first_not_finite(state_of(model_), &sgd_), "optimizer.velocity.bias");
  model_.buffers()[1].tensor.assign(overflowed);
  EXPECT_EQ(first_not_finite(state_of(model_), nullptr), "running_var");
}

TEST_F(Checkpoint, KeepsAnyClassName) {
  const ClassNames names{"a \"b\"", "caf\xc3\xa9", "caf\xe9"};
  EXPECT_EQ(stored_class_names(with_metadata(metadata_of(names))), names);
  EXPECT_THAT([&] { stored_class_names(with_metadata({{"class_names", "a,b"}})); },
              FailsWith("edited", "JSON list"));
}

TEST_F(Checkpoint, TellsAWrappersNameFromTheModelsOwn) {
  SafetensorsWriter file;
  add_tensor(file, "module.a.w", full({}, 1));
  add_tensor(file, "module.a.module.w", full({}, 2));
  add_tensor(file, "module.b._orig_mod.module", full({}, 3));
  file.write(folder_ / "wrapped");
  NamedTensors state{{"a.module.w", full({}, 0)}, {"a.w", full({}, 0)}, {"b.module", full({}, 0)}};
  load_state(SafetensorsReader(folder_ / "wrapped"), {state});
  EXPECT_EQ(state[0].tensor.item(), 2);
  EXPECT_EQ(state[1].tensor.item(), 1);
  EXPECT_EQ(state[2].tensor.item(), 3);
  state.erase(state.begin());
  EXPECT_THAT([&] { load_state(SafetensorsReader(folder_ / "wrapped"), {state}); },
              FailsWith("no place", "module.a.module.w"));
}

TEST_F(Checkpoint, KeepsALossThatIsNotANumber) {
  RunRecord record;
  record.progress.epochs.push_back(
      {.training = {.images = 3, .loss_sum = 0.1}, .validation = {.images = 3, .loss_sum = NAN}});
  write_checkpoint(folder_ / "file", record, state_of(model_), 0, nullptr);
  const Progress progress = read_run_record(SafetensorsReader(folder_ / "file")).progress;
  EXPECT_EQ(progress.epochs.at(0).training.loss_sum, 0.1);
  EXPECT_TRUE(std::isnan(progress.epochs.at(0).validation.loss_sum));
  EXPECT_EQ(progress.end_step, std::nullopt);
}

TEST_F(Checkpoint, RefusesLaterVersionsAndDamagedRecords) {
  Metadata metadata = SafetensorsReader(sample("checkpoint_v1.safetensors")).metadata();
  const auto read = [&] { read_run_record(with_metadata(metadata)); };
  std::string& record = metadata.at("tandem_run");
  record.replace(record.find("\"step\":7"), 8, "\"step\":-7");
  EXPECT_THAT(read, FailsWith("edited", "damaged", "\"step\""));
  record.resize(record.size() / 2);
  EXPECT_THAT(read, FailsWith("edited", "damaged"));
  metadata["format_version"] = "3";
  EXPECT_THAT(read, FailsWith("version \"3\""));
}

TEST(Report, ReadsVersion1) {
  const ReportSummary summary = read_report(read_file(sample("report_v1.json")));
  EXPECT_EQ(summary.workload, "preact_resnet20 training, batch 4, 8x8, fp32, 2 threads");
  EXPECT_EQ(summary.steps.count, 4);
  EXPECT_GT(summary.peak_resident_bytes, summary.peak_tensor_bytes);
}

TEST(Report, GivesNoFiguresForARunThatDidNotFinish) {
  RunResult result{.steps = {{.images = 4, .seconds = 0.5}}};
  const std::string whole = format_report({}, result, {});
  EXPECT_EQ(read_report(whole).steps.images_per_second(), 8);
  EXPECT_THAT([&] { read_report(whole.substr(0, 200)); }, FailsWith("damaged"));
  result.outcome = Outcome::kInterrupted;
  EXPECT_THAT([&] { read_report(format_report({}, result, {})); }, FailsWith("interrupted"));
  EXPECT_THAT([] { read_report(R"({"format_version": 2})"); }, FailsWith("version 2"));
}

}  // namespace
}  // namespace tandem
