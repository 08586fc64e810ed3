#include "integration/tools/commands.h"

#include "integration/tools/process_age.h"

namespace tandem {
namespace {

struct Tool {
  Command command;
  const char* name;
  ExitCode (*run)(const Arguments&);
  const char* help;
};

constexpr auto kTools = std::to_array<Tool>({
    {Command::kTrain, "train", run_train,
     "Train a model or time it; the command when only flags are given"},
    {Command::kCompare, "compare", run_compare,
     "Say which of two modes or builds is faster, by how much, and why"},
    {Command::kSweep, "sweep", run_sweep,
     "Compare modes, memory methods, batch sizes and numbers of ranks"},
    {Command::kProfile, "profile", run_profile, "Show where a step's time and memory go"},
    {Command::kDiff, "diff", run_diff,
     "Explain the gap between two profiles, or judge that between two reports"},
    {Command::kMassif, "massif", run_massif,
     "Show a step's memory to Valgrind's massif, and name the tensors at the peak"},
    {Command::kTune, "tune", run_tune, "Time the algorithms for each convolution"},
    {Command::kVerify, "verify", run_verify, "Check that two modes train alike"},
    {Command::kRun, "run", run_inference, "Compute a model's outputs from a file of its inputs"},
    {Command::kCompile, "compile", run_compile,
     "Compile a step without running it, and save it as a .tdm file"},
    {Command::kCompileSweep, "compile-sweep", run_compile_sweep,
     "Compile models for every way to split them over compute units"},
    {Command::kPlan, "plan", run_plan, "Work out a step's memory without allocating it"},
    {Command::kMaxBatch, "max-batch", run_max_batch,
     "Find the largest batch that fits, and its throughput"},
    {Command::kFit, "fit", run_fit,
     "Fit memory and time to the batch size, and say which method pays"},
    {Command::kDoctor, "doctor", run_doctor,
     "List the devices and libraries, and measure their limits"},
});

const Tool& find_tool(std::string_view name) {
  const auto* found = std::ranges::find(kTools, name, &Tool::name);
  if (found == kTools.end()) fail("unknown command {:?}: `tandem --help` lists the commands", name);
  return *found;
}

// Keeps the results, and passes everything on.
class Collector final : public Listener {
 public:
  void heard(MessageKind kind, std::string_view text) override {
    if (kind == MessageKind::kText) result.text += text;
    if (kind == MessageKind::kJson) result.json += text;
    next_->heard(kind, text);
  }

  void advanced(std::string_view activity, double done, std::string_view detail) override {
    next_->advanced(activity, done, detail);
  }

  void job_failed(const Failure& failure, bool is_news,
                  const std::function<void()>& leave) override {
    next_->job_failed(failure, is_news, leave);
  }

  CommandResult result;

 private:
  std::shared_ptr<Listener> next_ = current_session().listener;
};

}  // namespace

Option::Option(std::string name, double value) : Option(std::move(name), fmt::to_string(value)) {}

double CommandResult::number(const std::string& pointer) const try {
  return Json::parse(json).at(Json::json_pointer(pointer));
} catch (const Json::exception& error) {
  fail("the result has no number at {:?}: {}", pointer, error.what());
}

std::vector<CommandInfo> list_commands() {
  std::vector<CommandInfo> all;
  all.reserve(kTools.size());
  for (const Tool& tool : kTools) all.push_back({tool.name, tool.help});
  return all;
}

std::vector<OptionInfo> list_options(std::string_view command) {
  return describe_flags(find_tool(command).command);
}

CommandResult run_command(std::string_view command, const std::vector<Option>& options,
                          const std::vector<std::string>& command_line) {
  const Tool& tool = find_tool(command);
  const auto collector = std::make_shared<Collector>();
  const InSession own(current_session().for_a_run(collector));
  if (!command_line.empty()) current_session().earlier_seconds = process_age();
  collector->result.code = tool.run(read_arguments(tool.command, options, command_line));
  return std::move(collector->result);
}

}  // namespace tandem
