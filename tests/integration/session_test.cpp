// What a program that embeds Tandem may rely on.
#include "tandem/session.h"

#include <cfenv>
#include <csignal>
#include <future>
#include <thread>

#include "runtime/backend.h"
#include "tandem/commands.h"
#include "tandem/compare.h"
#include "tandem/model.h"
#include "tandem/optimizer.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

using testing::Contains;
using testing::HasSubstr;

const std::filesystem::path kTests = std::filesystem::path(TANDEM_SOURCE_DIR) / "tests";

struct Diary final : Listener {
  void heard(MessageKind kind, std::string_view text) override { said[kind].emplace_back(text); }
  void advanced(std::string_view activity, double, std::string_view) override {
    activities.emplace(activity);
    on_progress();
  }

  std::map<MessageKind, std::vector<std::string>> said;
  std::set<std::string> activities;
  std::function<void()> on_progress = [] {};
};

std::vector<Option> tiny_run(const std::vector<Option>& more = {}) {
  std::vector<Option> options{{"model", "preact_resnet20"},
                              {"image_size", 8},
                              {"b", 4},
                              {"--device", "cpu"},
                              {"run-iter", 2}};
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

Tensors train_stack(const CompileOptions& options) {
  ResidualStack stack(4, 16);
  const Compiled step(stack.function(), options);
  for (int i = 0; i < 20; ++i) step({random_normal(nhwc({4, 16, 12, 12}), i)});
  return stack.state();
}

TEST(Sessions, TwoRunOnTwoThreadsAsEachDoesAlone) {
  const auto work = [](int threads) {
    const Session session({.threads = threads});
    const InSession entered(session);
    Tensors results =
        train_stack({.opt_level = 3, .memory = {.recompute = true, .budget = 1 << 20}});
    std::ranges::move(train_stack({.eager = true}), std::back_inserter(results));
    EXPECT_EQ(cpu_threads(), threads);
    return std::pair(results, session.memory().peak);
  };
  // It counts against neither one's budget.
  const Tensor large = full(f32({1 << 20}), 0);
  const std::array alone{work(1), work(2)};
  std::array together{std::async(std::launch::async, work, 1),
                      std::async(std::launch::async, work, 2)};
  for (size_t i = 0; i < alone.size(); ++i) {
    const auto [results, peak] = together.at(i).get();
    EXPECT_TRUE(all_close(results, alone.at(i).first, 0));
    EXPECT_EQ(peak, alone.at(i).second);
  }
}

TEST(Sessions, ACompiledFunctionStaysInItsOwn) {
  const Session session;
  const auto twice = [&] {
    const InSession entered(session);
    return Compiled([](TensorSpan in) { return Tensors{in[0] * 2}; });
  }();
  const Tensor result = twice({full(f32({1024}), 1)})[0];
  EXPECT_GE(session.memory().now, result.type().bytes());
}

TEST(Sessions, CancellingOneStopsItsTuningAndLeavesOthersAlone) {
  const auto diary = std::make_shared<Diary>();
  const Session session({.cache_dir = "", .listener = diary});
  diary->on_progress = [&] { std::jthread([&] { session.cancel(); }); };
  {
    const InSession entered(session);
    EXPECT_THROW(run_command("tune", tiny_run()), Interrupted);
  }
  EXPECT_THAT(diary->activities, Contains("tuning"));
  EXPECT_EQ(run_command("train", tiny_run()).code, ExitCode::kDone);
  diary->on_progress = [] {};
  session.resume();
  const InSession entered(session);
  EXPECT_EQ(run_command("train", tiny_run()).code, ExitCode::kDone);
}

TEST(Sessions, KeepTheirCachesWhereTheyAreTold) {
  const TemporaryFolder folder;
  const InSession entered(Session({.cache_dir = folder.path()}));
  ResidualStack stack(1, 16);
  const Compiled step(stack.function(), {.fast_run = true});
  const std::vector<TuningRecord> records = step.prepare({nhwc({4, 16, 6, 6})});
  ASSERT_FALSE(records.empty());
  EXPECT_GT(records[0].trials.at(records[0].chosen).seconds, 0);
  EXPECT_TRUE(std::filesystem::exists(folder / "fastrun-v1.cache"));
}

TEST(Embedding, NothingIsPrintedAndTheProcessIsLeftAsItWas) {
  const TemporaryFolder folder;
  folder.write("jit-v1.cache", "not a cache");
  folder.write("data/a/1.png", "\x89PNG\r\n\x1a\n damaged, and long enough to be read");
  folder.write("data/a/2.pgm", "P5 1 1 255 x");
  folder.write("data/b/1.pgm", "P5 1 1 255 y");
  folder.write("data/b/2.jpg", "\xff\xd8\xff\xdb\x01\x01" + std::string(255, 'x') + "\xff\xd9");
  const auto handlers = [] {
    std::vector<void*> all;
    for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      all.push_back(reinterpret_cast<void*>(action.sa_handler));
    }
    return all;
  };
  const std::vector<void*> handlers_before = handlers();
  const std::FILE* const stderr_before = stderr;
  constexpr unsigned kStatusBits = 0x3f;
  constexpr unsigned kFlushesToZero = 0x8040;
  const auto environment = [] {
    std::fenv_t now{};
    std::fegetenv(&now);
    return now;
  };
  std::fenv_t changed = environment();
  const unsigned usual = environment().__mxcsr & ~kStatusBits;
  EXPECT_EQ(usual & kFlushesToZero, 0);
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  for (const unsigned modes : {usual, usual | kFlushesToZero}) {
    changed.__mxcsr = modes;
    std::fesetenv(&changed);
    const auto diary = std::make_shared<Diary>();
    const InSession entered(Session({.cache_dir = folder.path(), .listener = diary}));
    run_command("train", tiny_run({{"opt_level", 3}, {"data", folder / "data"}}));
    EXPECT_THAT(diary->said[MessageKind::kWarning], Contains(HasSubstr("the PNG is")));
    EXPECT_THAT(diary->said[MessageKind::kWarning], Contains(HasSubstr("the JPEG is")));
    EXPECT_EQ(environment().__mxcsr & ~kStatusBits, modes);
  }
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(handlers(), handlers_before);
  EXPECT_EQ(stderr, stderr_before);
}

TEST(Commands, GiveTextAndFiguresAndCountOnlyTheirOwnMemory) {
  const Tensor large = full(f32({1 << 24}), 0);
  const int threads = cpu_threads();
  const CommandResult run =
      run_command("train", tiny_run({{"lr", 1e-7}, {"threads", 1}, {"augment", false}}));
  EXPECT_THAT(run.text, HasSubstr("Wall time per iter"));
  EXPECT_EQ(run.number("/config/lr"), 1e-7);
  EXPECT_EQ(run.number("/config/threads"), 1);
  EXPECT_EQ(cpu_threads(), threads);
  const double planned = run_command("plan", tiny_run({{"threads", 1}})).number("/planned_bytes");
  EXPECT_NEAR(run.number("/memory/peak_bytes"), planned, planned / 10);
  EXPECT_THAT([&] { run.number("/status"); }, FailsWith("no number"));
  EXPECT_THAT([] { run_command("train", {{"bach_size", 1}}); },
              FailsWith("no option \"bach_size\""));
  EXPECT_THAT([] { run_command("train", {{"batch_size", 0}}); },
              FailsWith("--batch-size: expected"));
  EXPECT_THAT([] { run_command("trane", {}); }, FailsWith("unknown command"));
}

TEST(Commands, StartOtherProcessesWithoutPrinting) {
  const InSession entered(Session({.threads = 2}));
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  EXPECT_EQ(run_command("train", tiny_run({{"n", 2}})).number("/ngpus"), 2);
  EXPECT_THAT([] { run_command("train", tiny_run({{"n", 2}, {"freeze", "nothing"}})); },
              FailsWith("nothing"));
  const CommandResult match =
      run_command("compare", tiny_run({{"first", "--eager"}, {"repeats", 2}}));
  EXPECT_EQ(match.number("/rounds"), 2);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
}

TEST(CompareFunctions, TakesTurnsAndNamesTheFaster) {
  std::string order;
  const auto sleeper = [&](char name, int milliseconds) {
    return [&order, name, milliseconds] {
      if (!order.ends_with(name)) order += name;
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    };
  };
  const SpeedUp found = compare(sleeper('a', 40), sleeper('b', 1), 0.1);
  EXPECT_EQ(found.verdict, "faster");
  EXPECT_GE(found.pairs, 10);
  EXPECT_GT(order.size(), 10);
  EXPECT_THAT([] { compare([] {}, [] {}, 0); }, FailsWith("above zero"));
}

TEST(LoadedModel, TrainsAndSavesAsTheCommandDoes) {
  const TemporaryFolder folder;
  const std::filesystem::path file = kTests / "package/classifier.onnx";
  const Model model(file, {.freeze = {"conv*"}, .learn = {"conv5.weight"}});
  EXPECT_THAT(model.input_names(), testing::ElementsAre("images"));
  EXPECT_EQ(model.parameters().size(), 1 + 6 * 2 + 2);
  const Tensor images = random_normal(f32({4, 3, 8, 8}), 0);
  const Tensor before = model({images}, Use::kInference)[0];
  Sgd sgd(model.parameters(), {.learning_rate = 0.1F});
  const Compiled step([&](TensorSpan in) {
    sgd.step(cross_entropy(model({in[0]}, Use::kTraining)[0], in[1]));
    return Tensors();
  });
  for (int i = 0; i < 3; ++i) step({images, labels({0, 1, 2, 3})});
  const Tensors after = model({images}, Use::kInference);
  EXPECT_FALSE(all_close(after, {before}, 1e-3));
  model.save(folder / "new.safetensors");
  EXPECT_TRUE(all_close(
      Model(file, {.weights = folder / "new.safetensors"})({images}, Use::kInference), after, 0));
  model.save(folder / "new.onnx");
  EXPECT_TRUE(all_close(Model(folder / "new.onnx")({images}, Use::kInference), after, 1e-6));
  EXPECT_THAT([&] { model.save(folder / "new.json"); }, FailsWith("another format"));
  EXPECT_THAT([&] { model({}, Use::kInference); }, FailsWith("images", "got 0"));
}

TEST(LoadedModel, AnIndexOutsideItsTableFailsThatCallAlone) {
  const Model model(kTests / "integration/samples/model.onnx");
  const Tensor images = random_normal(f32({1, 2, 6, 6}), 0);
  const auto tokens = [](float last) {
    return Tensor::from_values({DType::kI64, {1, 3}}, std::vector<float>{0, 1, last});
  };
  for (const RunMode& mode : {eager_mode(), level_mode(3)}) {
    const Compiled infer([&](TensorSpan in) { return model({in[0], in[1]}, Use::kInference); },
                         mode.options);
    EXPECT_THAT([&] { infer({images, tokens(9)}); }, FailsWith("9")) << mode;
    EXPECT_NO_THROW(infer({images, tokens(2)})) << mode;
    EXPECT_THAT([&] { infer({images, cast(tokens(2), DType::kF32)}); }, FailsWith("cannot take"));
  }
}

}  // namespace
}  // namespace tandem
