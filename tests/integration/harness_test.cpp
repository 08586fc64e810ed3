#include <fmt/format.h>

#include <random>
#include <set>

#include "integration/harness/cell_results.h"
#include "integration/harness/sweep_folder.h"
#include "integration/harness/turn_order.h"
#include "integration/io/flag_values.h"
#include "integration/process/shell_words.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

using testing::ElementsAre;

// The machine's speed changes by up to `drift` from round to round, and a turn's by 2%.
Sweep finished(const SweepOptions& options, const std::function<double(const Cell&)>& ips,
               std::mt19937& random, double drift, bool takes_turns = true) {
  Sweep sweep{.cells = make_cells(options)};
  std::normal_distribution<double> noise(1, 0.02);
  std::uniform_real_distribution<double> machine(1 - drift, 1 + drift);
  for (int64_t round = 1; !sweep.next_round().empty(); ++round) {
    const double speed = machine(random);
    for (Cell* cell : sweep.next_round()) {
      Measurement run{.status = "ok",
                      .training_ips = ips(*cell) * speed * noise(random),
                      .round = takes_turns ? round : 0};
      for (int lap = 0; lap < 10; ++lap)
        run.training_turns.push_back(noise(random) / (ips(*cell) * speed));
      cell->runs.push_back(run);
    }
  }
  return sweep;
}

TEST(Sweep, CallsFewEqualModesDifferentAndFindsARealGap) {
  std::mt19937 random(1);
  for (const bool takes_turns : {true, false}) {
    int false_alarms = 0;
    int found = 0;
    const double gain = takes_turns ? 1.05 : 1.2;
    for (int trial = 0; trial < 400; ++trial) {
      const Sweep sweep = finished(
          {.modes = {"eager", "static", "jit"}},
          [&](const Cell& cell) { return cell.mode == "jit" ? 10 * gain : 10; }, random, 0.2,
          takes_turns);
      const std::vector<CellResult> results = summarize_sweep(sweep);
      const std::string_view equal = results[1].metrics[0].verdict();
      false_alarms += equal == "faster" || equal == "slower";
      found += results[2].metrics[0].verdict() == "faster";
    }
    EXPECT_LE(false_alarms, 30);
    EXPECT_GE(found, 380);
  }
}

TEST(Sweep, TheCellsOfAGroupRunTogetherAndAFailedOneDropsOut) {
  Sweep sweep{.repeats = 2,
              .cells = make_cells({.modes = {"eager", "static", "jit"}, .batch_sizes = {1, 2}})};
  std::vector<std::string> rounds;
  while (!sweep.next_round().empty()) {
    rounds.emplace_back();
    for (Cell* cell : sweep.next_round()) {
      rounds.back() += fmt::format("{}{}", cell->mode[0], cell->batch_size);
      cell->runs.push_back({rounds.size() == 3 && cell->mode == "static" ? "failed" : "ok"});
    }
  }
  EXPECT_THAT(rounds, ElementsAre("e1s1j1", "e2s2j2", "e1s1j1", "e2s2j2", "e1j1", "e2s2j2"));
}

TEST(Sweep, KeepsToItsDuration) {
  Sweep sweep{.repeats = 6, .cells = make_cells({.batch_sizes = {1, 2}}), .duration_seconds = 400};
  double spent = 0;
  while (!sweep.next_round().empty()) {
    const std::vector<Cell*> round = sweep.next_round();
    const bool is_first = round[0]->runs.empty();
    const double timed = is_first ? 3 : sweep.seconds_for(round) / 4;
    for (Cell* cell : round) {
      cell->runs.push_back(
          {.status = "ok", .seconds = timed + (is_first ? 15 : 2), .timed_seconds = timed});
      spent += cell->runs.back().seconds;
    }
  }
  EXPECT_NEAR(spent, 400, 1);
}

TEST(TurnOrder, IsRandomAndBalanced) {
  TurnOrder order(1);
  std::set<std::vector<size_t>> seen;
  for (int block = 0; block < 100; ++block) {
    std::vector<size_t> lap = order.next_lap(3);
    seen.insert(lap);
    std::ranges::reverse(lap);
    EXPECT_EQ(order.next_lap(3), lap);
  }
  EXPECT_EQ(seen.size(), 6);
}

TEST(ShellWords, SplitAtSpacesOutsideQuotes) {
  EXPECT_THAT(split_words(" --mode  jit\t--data 'my images' --freeze=\"a b\" c\\ d"),
              ElementsAre("--mode", "jit", "--data", "my images", "--freeze=a b", "c d"));
  EXPECT_THAT(split_words(""), ElementsAre());
  EXPECT_THAT([] { split_words("a\\"); }, FailsWith("backslash"));
}

TEST(Sweep, ScalingIsOverTheFewestRanks) {
  std::mt19937 random(1);
  const Sweep sweep = finished(
      {.modes = {"jit"}, .rank_counts = {4, 2}},
      [](const Cell& cell) { return cell.ranks == 4 ? 30 : 20; }, random, 0);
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
