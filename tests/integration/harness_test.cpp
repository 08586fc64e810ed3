#include <random>

#include "integration/flag_values.h"
#include "integration/harness/cell_results.h"
#include "integration/harness/sweep_folder.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

// Of `runs` timed runs for each cell, whose speeds scatter by 3% around `ips`.
Sweep finished(const SweepOptions& options, const std::function<double(const Cell&)>& ips,
               std::mt19937& random) {
  Sweep sweep{.cells = make_cells(options)};
  std::normal_distribution<double> noise(1, 0.03);
  while (Cell* cell = sweep.next_cell()) {
    cell->runs.push_back({.status = "ok",
                          .training_ips = ips(*cell) * noise(random),
                          .inference_ips = 30 * noise(random)});
  }
  return sweep;
}

TEST(Statistics, GivesStudentsInterval) {
  // The logarithms are -1, 0 and 1, and t is 4.3027 for two degrees of freedom.
  const Estimate rate = estimate_rate(std::array{std::exp(-1.0), 1.0, std::exp(1.0)});
  EXPECT_NEAR(rate.value, 3 / (1 + 2 * std::cosh(1.0)), 1e-12);
  EXPECT_NEAR(std::log(rate.high / rate.value), 4.3027 / std::sqrt(3.0), 1e-4);
  EXPECT_TRUE(std::isnan(estimate_rate(std::array{2.0}).low));
  EXPECT_FALSE(estimate_ratio(std::array{1.0}, std::array{9.0, 9.1}).excludes(1));
}

TEST(Sweep, CallsFewEqualModesDifferentAndFindsARealGap) {
  std::mt19937 random(1);
  int false_alarms = 0;
  int found = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const Sweep same = finished(
        {.modes = {"jit", "jit", "jit"}, .batch_sizes = {1, 2}}, [](const Cell&) { return 10; },
        random);
    false_alarms += std::ranges::any_of(summarize_sweep(same), [](const CellResult& result) {
      return std::ranges::any_of(result.metrics, [](const MetricResult& m) {
        return m.speed_up && m.verdict() != "within noise";
      });
    });
    const Sweep apart = finished(
        {.modes = {"eager", "jit"}}, [](const Cell& cell) { return cell.mode == "jit" ? 13 : 10; },
        random);
    found += summarize_sweep(apart)[1].metrics[0].verdict() == "faster";
  }
  EXPECT_LE(false_alarms, 20);
  EXPECT_GE(found, 380);
}

TEST(Sweep, CellsTakeTurnsAndAFailedOneDropsOut) {
  Sweep sweep{.repeats = 2, .cells = make_cells({.modes = {"eager", "static", "jit"}})};
  std::string order;
  while (Cell* cell = sweep.next_cell()) {
    order += cell->mode[0];
    cell->runs.push_back({order == "esjs" ? "failed" : "ok"});
  }
  EXPECT_EQ(order,
            "esj"
            "sje"
            "je");
}

TEST(Sweep, ScalingIsOverTheFewestRanks) {
  std::mt19937 random(1);
  const Sweep sweep = finished(
      {.modes = {"jit"}, .rank_counts = {4, 2}},
      [](const Cell& cell) { return cell.ranks == 4 ? 30 : 20; }, random);
  const std::vector<CellResult> results = summarize_sweep(sweep);
  EXPECT_NEAR(results[0].metrics[0].efficiency.value(), 0.75, 0.05);
  EXPECT_FALSE(results[1].metrics[0].efficiency);
}

TEST(SweepFolder, OpensVersion1) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder / "sweep";
  std::filesystem::create_directory(path);
  std::filesystem::copy(TANDEM_SOURCE_DIR "/tests/integration/samples/sweep_v1.json",
                        path / "sweep.json");
  const SweepFolder opened(path);
  const Sweep sweep = opened.load().value();
  ASSERT_EQ(sweep.cells.size(), 2);
  EXPECT_GT(summarize_sweep(sweep).at(1).metrics[0].speed_up.value().value, 0);
  EXPECT_THAT([&] { SweepFolder{path}.load(); }, FailsWith("another sweep"));
}

TEST(FlagValues, ReadTimesRatesAndShares) {
  EXPECT_EQ(parse_seconds("300"), 300);
  EXPECT_EQ(parse_seconds("5 MIN"), 300);
  EXPECT_DOUBLE_EQ(parse_seconds("20us"), 20e-6);
  for (const char* rate : {"12.5GB/s", "12.5 GB", "100Gbit/s", "100Gbps", "100 Gb/s"})
    EXPECT_EQ(parse_bandwidth(rate), 12.5e9) << rate;
  EXPECT_EQ(parse_percentage("2 %"), 0.02);
  EXPECT_THAT([] { parse_percentage("2"); }, FailsWith("such as 2%"));
  EXPECT_THAT(parse_counts("8, 32,8", 99), testing::ElementsAre(8, 32));
}

}  // namespace
}  // namespace tandem
