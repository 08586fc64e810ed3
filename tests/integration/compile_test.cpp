#include "integration/api/step_runner.h"
#include "runtime/backend.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

using testing::ElementsAre;

class CompiledFunction : public testing::TestWithParam<RunMode> {
 protected:
  static Compiled compile(Function function) {
    return Compiled(std::move(function), GetParam().options);
  }
};

TEST(EagerFunction, HoldsToItsBudgetForEachShape) {
  constexpr int64_t kMiB = 1 << 20;
  const CachingAllocator& allocator = Device().backend().allocator();
  const auto function = [](TensorSpan in) { return Tensors{sum(exp(in[0]))}; };
  const int64_t budget = allocator.stats().in_use + 9 * kMiB;
  const Compiled step(function, {.eager = true, .memory = {.budget = budget}});
  // The input and its exponentials take 8 MiB, and then 16.
  EXPECT_EQ(step({full(f32({kMiB}), 0)})[0].item(), kMiB);
  EXPECT_THROW(step({full(f32({2 * kMiB}), 0)}), OutOfMemory);
}

TEST_P(CompiledFunction, TrainsAsEagerModeDoes) {
  const auto train = [](const CompileOptions& options) {
    ResidualStack stack(2, 16);
    const Compiled step(stack.function(), options);
    Tensors results;
    for (int i = 0; i < 3; ++i) results.push_back(step({random_normal(nhwc({3, 16, 7, 5}), i)})[0]);
    std::ranges::move(stack.state(), std::back_inserter(results));
    return results;
  };
  const CompileOptions& options = GetParam().options;
  EXPECT_TRUE(all_close(train(options), train({.eager = true}), options.opt_level < 3 ? 0 : 1e-4));
}

TEST_P(CompiledFunction, LeavesEarlierOutputsAndSnapshotsAlone) {
  Tensor total = tensor({2}, {0, 0});
  const Compiled add = compile([&](TensorSpan in) {
    const Tensor before = total.detach();
    total.assign(total + in[0]);
    return Tensors{before, total, total, in[0]};
  });
  const Tensors first = add({tensor({2}, {1, 2})});
  const Tensor snapshot = total.detach();
  const Tensors second = add({total});
  EXPECT_THAT(first[0].values(), ElementsAre(0, 0));
  EXPECT_THAT(first[1].values(), ElementsAre(1, 2));
  EXPECT_THAT(snapshot.values(), ElementsAre(1, 2));
  EXPECT_THAT(second[2].values(), ElementsAre(2, 4));
  EXPECT_THAT(second[3].values(), ElementsAre(1, 2));
  EXPECT_THAT(total.values(), ElementsAre(2, 4));
}

TEST_P(CompiledFunction, CanBeCalledInsideAnother) {
  const Compiled inner([](TensorSpan in) { return Tensors{in[0] * 2}; });
  const Compiled outer = compile([&](TensorSpan in) { return Tensors{inner({in[0] + 1})[0] + 1}; });
  EXPECT_EQ(outer({tensor({}, {3})})[0].item(), 9);
}

INSTANTIATE_TEST_SUITE_P(Modes, CompiledFunction, testing::ValuesIn(cpu_modes()),
                         testing::PrintToStringParamName());

TEST(StaticMode, CompilesAgainForANewShapeButNotForANewValue) {
  Tensor rate = tensor({}, {1});
  StepRunner runner([&](TensorSpan in) { return Tensors{sum(in[0] * rate)}; }, {.opt_level = 3});
  for (const float value : {2.0F, 3.0F}) {
    rate.assign(tensor({}, {value}));
    for (const int64_t size : {8, 8, 5}) {
      EXPECT_EQ(runner.run(Tensors{full(f32({size}), 1)})[0].item(), value * size);
    }
  }
  EXPECT_EQ(runner.stats().compiles, 2);
}

TEST(StaticMode, AllocatesNothingAfterItsFirstStepAndPeaksAsPlanned) {
  for (const int level : {0, 3}) {
    CachingAllocator& allocator = Device().backend().allocator();
    const int64_t others = allocator.stats().in_use;
    ResidualStack stack(2, 16);
    StepRunner runner(stack.function(), {.opt_level = level});
    const Tensors batch{random_normal(nhwc({4, 16, 9, 9}), 1)};
    runner.run(batch);
    allocator.reset_peak();
    const int64_t allocations = allocator.stats().allocations;
    for (int i = 0; i < 3; ++i) runner.run(batch);
    EXPECT_EQ(allocator.stats().allocations, allocations);
    EXPECT_EQ(allocator.stats().peak_in_use - others, runner.stats().planned_bytes);
  }
}

TEST(EagerMode, TakesNoNewMemoryFromTheSystemOnceWarm) {
  ResidualStack stack(2, 16);
  const Compiled step(stack.function(), {.eager = true});
  const Tensors batch{random_normal(nhwc({4, 16, 40, 40}), 1)};
  step(batch);
  const MemoryStats before = Device().backend().allocator().stats();
  step(batch);
  const MemoryStats after = Device().backend().allocator().stats();
  EXPECT_GT(after.allocations, before.allocations);
  EXPECT_EQ(after.reserved, before.reserved);
}

TEST(StaticMode, RefusesToReadValuesWhileTracing) {
  const Tensor captured = tensor({}, {1});
  for (const bool reads_input : {true, false}) {
    const Compiled function(
        [&](TensorSpan in) { return Tensors{in[0] * (reads_input ? in[0] : captured).item()}; });
    EXPECT_THAT([&] { function({tensor({}, {2})}); }, FailsWith("being traced"));
  }
  EXPECT_EQ((captured + 1).item(), 2);
}

TEST(StaticMode, RefusesATracedTensorThatEscaped) {
  Tensor escaped;
  const Compiled function([&](TensorSpan in) { return Tensors{escaped = -in[0]}; });
  function({tensor({}, {2})});
  EXPECT_THAT([&] { relu(escaped); }, FailsWith("outside the call"));
  EXPECT_THAT([&] { Compiled([&](TensorSpan) { return Tensors{-escaped}; })({}); },
              FailsWith("outside the call"));
}

TEST(StepRunner, RefusesAStepThatCannotFitBeforeAnyTuning) {
  for (const bool eager : {true, false}) {
    ResidualStack stack(2, 16);
    StepRunner runner(stack.function(), {.eager = eager, .fast_run = true});
    EXPECT_THAT([&] { runner.prepare(Types{nhwc({1 << 20, 16, 256, 256})}, {}); },
                FailsWith<OutOfMemory>("needs at least", "TiB"));
    EXPECT_TRUE(runner.tuning().empty());
  }
}

TEST(StepRunner, RefusesBadOptions) {
  const Function function = [](TensorSpan in) { return Tensors{in[0]}; };
  EXPECT_THAT([&] { Compiled(function, {.opt_level = 4}); }, FailsWith("0 to 3, not 4"));
  EXPECT_THAT([&] { Compiled(function, {.workspace_limit = -1}); }, FailsWith("negative"));
  EXPECT_THAT([] { Compiled({}, {}); }, FailsWith("empty"));
}

TEST(StepRunner, DumpsEveryPassAndTheGeneratedCode) {
  const TemporaryFolder folder;
  const Compiled function(
      [](TensorSpan in) {
        const LayerName name("a \"layer\"\n");
        return Tensors{relu(in[0] + 1)};
      },
      {.opt_level = 3, .dump_ir = folder / "ir"});
  function({full(f32({32}), 0)});
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "ir")) {
    const std::string name = entry.path().filename();
    files[name.substr(name.rfind('-') + 1)] = read_file(entry.path());
  }
  EXPECT_THAT(files["trace.txt"], testing::HasSubstr(R"(= relu(%2)  # forward "a \"layer\"\n")"));
  EXPECT_THAT(files["fuse.txt"], testing::HasSubstr("= fused(%0)"));
  EXPECT_THAT(files["launches.txt"], testing::HasSubstr("fused kernel0 jit"));
  EXPECT_THAT(files["kernel0.mlir"], testing::HasSubstr("vector<16xf32>"));
}

}  // namespace
}  // namespace tandem
