#include "integration/command/arguments.h"

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include "integration/api/version.h"
#include "integration/command/model_flags.h"
#include "integration/command/rank_resolution.h"
#include "runtime/error.h"

namespace tandem {
namespace {

bool runs_kernels(Command command) {
  return command != Command::kCompile && command != Command::kCompileSweep &&
         command != Command::kPlan && command != Command::kMaxBatch;
}

bool runs_model(Command command) {
  return command != Command::kDoctor && command != Command::kProfile && command != Command::kDiff &&
         command != Command::kFit;
}

void add_target_flag(const FlagGroup& flags, Arguments& arguments, ModeFlags& mode) {
  flags.text("--target", "NAME", "A device, or an absent GPU: cuda:sm_80, cuda:sm_89, cuda:sm_90",
             [&](const std::string& name) {
               arguments.workload_flags.push_back("--device=" + (mode.device = name));
             });
}

void add_flags_of_compile_sweep(CLI::App& app, Arguments& arguments, ModeFlags& mode) {
  const FlagGroup own(app, "OPTIONS");
  add_compile_sweep_flags(own, arguments.compile_sweep);
  own.path("-o,--output", "The folder for the log (compile-sweep-UNITS)", &arguments.output);
  add_threads_flag(own);
  add_target_flag(own, arguments, mode);
  // Each model gets those of its own inputs.
  add_input_shape_flag(own, arguments.options);
  const FlagGroup passed(app, "OPTIONS", &arguments.workload_flags);
  add_batch_flag(passed, arguments.options, "the model's, else 1");
  passed.integer("--image-size", "Height and width (the model's)", &arguments.options.image_size,
                 1);
  passed.text("--dtype", "TYPE", "fp32, bf16 or fp16 (fp32)",
              [&](const std::string& name) { arguments.options.dtype = parse_precision(name); });
  passed.text("--device", "NAME", "As --target (auto)",
              [&](const std::string& name) { mode.device = name; });
}

void add_flags(CLI::App& app, Command command, Arguments& arguments, ModeFlags& mode) {
  TrainOptions& options = arguments.options;
  std::vector<std::string>* record = &arguments.workload_flags;
  const FlagGroup own(app, "OPTIONS");
  own.boolean("--json", "Print the results as one JSON value", &arguments.json);
  if (command == Command::kDoctor) return add_threads_flag(own);
  if (command == Command::kProfile) return add_profile_flags(own, arguments.analysis);
  if (command == Command::kDiff) return add_diff_flags(own, arguments.analysis);
  if (command == Command::kFit) return add_fit_flags(own, arguments.capacity, &arguments.output);
  if (command == Command::kCompileSweep) return add_flags_of_compile_sweep(app, arguments, mode);
  if (command == Command::kMaxBatch) add_max_batch_flags(own, arguments.capacity);
  if (command == Command::kCompare) add_compare_flags(own, arguments.match, arguments.analysis);
  if (command == Command::kMassif)
    own.path("-o,--output", "For ms_print (massif.out.PID)", &arguments.output);
  const auto set_modes = [&](const std::string& list) { arguments.modes = parse_modes(list); };
  if (command == Command::kSweep) {
    add_sweep_flags(own, arguments.sweep);
    own.path("-o,--output", "The folder for the results (sweep-DATE-TIME)", &arguments.output);
  } else {
    add_size_flags({app, "MODEL AND DATA", record}, mode, options);
  }
  if (command == Command::kTune)
    own.boolean("--explain", "List every candidate", &arguments.explain);
  if (command == Command::kPlan)
    own.boolean("--tune", "Let fast-run time what it has not timed yet (no)",
                &arguments.tunes_plan);
  if (command == Command::kVerify) {
    own.text("--modes", "A,B", "The two modes (eager,jit)", set_modes);
    own.number("--tolerance", "Largest relative L2 difference (by phase and --dtype)",
               &arguments.tolerance);
  }

  if (command == Command::kCompile || command == Command::kRun) {
    own.text("MODEL", "NAME", "As --model", [&](const std::string& name) { options.model = name; });
  }
  if (command == Command::kRun) {
    own.path("--input", "A safetensors file with the model's inputs, by name", &arguments.input);
    own.path("-o,--output", "The safetensors file for its outputs", &arguments.output);
    own.boolean("--training", "Batch norm and dropout do as their nodes say (no)",
                &arguments.runs_as_written);
  }
  if (command == Command::kCompile) {
    own.path("-o,--output", "Write the model as a .tdm file", &arguments.output);
    own.boolean("--train", "The training step, not inference (no)", &mode.trains);
  }
  if (!runs_kernels(command)) add_target_flag(own, arguments, mode);

  add_model_flags({app, "MODEL AND DATA", record}, options);
  add_input_shape_flag({app, "MODEL AND DATA", record}, options);
  add_data_flags({app, "MODEL AND DATA", record}, options);
  if (command != Command::kSweep && command != Command::kVerify) {
    add_mode_flags({app, "MODE", record}, mode, options);
    add_split_flags({app, "MODE", record}, mode, options);
  }
  add_device_flags({app, "DEVICE", record}, mode, options);
  if (command != Command::kSweep) add_method_flag({app, "MEMORY", record}, options);
  add_memory_flags({app, "MEMORY", record}, options);
  add_learning_flags({app, "LEARNING", record}, options);
  // The others look at one step. They accept these, so that a training line can be reused.
  const bool runs_steps = command == Command::kTrain || command == Command::kCompare ||
                          command == Command::kSweep || command == Command::kMassif ||
                          command == Command::kMaxBatch || command == Command::kRun;
  add_length_flags({app, runs_steps ? "LENGTH" : "", &arguments.length_flags}, options);
  if (command == Command::kRun)
    own.path("--dump-prof", "Write a profile of the timed steps", &options.profile);
  if (command != Command::kTrain) return;
  add_joining_flags({app, "DEVICE"}, mode.ranks);
  add_file_flags({app, "FILES"}, options);
  FlagGroup(app, "").integer("--take-turns", "The socket that gives the run its turns",
                             &options.turns_descriptor, 0);
}

// A command that only times weights which it does not learn takes any, and gives no accuracy for
// random ones.
void note_answers(Arguments& arguments) {
  TrainOptions& options = arguments.options;
  if (arguments.command == Command::kRun || arguments.command == Command::kCompile)
    options.gives_answers = !arguments.output.empty();
  if (arguments.command != Command::kTrain || options.learns()) return;
  const bool has_data = !options.data.empty();
  const bool is_for_score = options.only_inference && has_data;
  if (!is_for_score && options.starts_from_random_weights()) options.accuracy = false;
  const bool scores = is_for_score || (has_data && options.validate && options.counts_epochs());
  options.gives_answers = !options.save_logits.empty() || (scores && options.accuracy);
}

struct CommandInfo {
  Command command;
  const char* name;
  const char* help;
};
constexpr std::array<CommandInfo, 15> kCommands{{
    {Command::kTrain, "train", "Train a model or time it; the command when only flags are given"},
    {Command::kCompare, "compare",
     "Say which of two modes or builds is faster, by how much, and why"},
    {Command::kSweep, "sweep", "Compare modes, memory methods, batch sizes and numbers of ranks"},
    {Command::kProfile, "profile", "Show where a step's time and memory go"},
    {Command::kDiff, "diff",
     "Explain the gap between two profiles, or judge that between two reports"},
    {Command::kMassif, "massif", "Train under Valgrind's massif, and name the tensors at the peak"},
    {Command::kTune, "tune", "Time the algorithms for each convolution"},
    {Command::kVerify, "verify", "Check that two modes train alike"},
    {Command::kRun, "run", "Compute a model's outputs from a file of its inputs"},
    {Command::kCompile, "compile", "Compile a step without running it, and save it as a .tdm file"},
    {Command::kCompileSweep, "compile-sweep",
     "Compile models for every way to split them over compute units"},
    {Command::kPlan, "plan", "Work out a step's memory without allocating it"},
    {Command::kMaxBatch, "max-batch", "Find the largest batch that fits, and its throughput"},
    {Command::kFit, "fit", "Fit memory and time to the batch size, and say which method pays"},
    {Command::kDoctor, "doctor", "List the devices and libraries, and measure their limits"},
}};

// The words after the program's name, starting with a command or a request for help.
std::vector<std::string> words_of(const std::vector<std::string>& command_line) {
  if (command_line.size() < 2 || command_line[1] == "help") return {"--help"};
  std::vector<std::string> words(command_line.begin() + 1, command_line.end());
  const std::string first = words.front();
  if (first == "-h" || first == "--help" || first == "--version") return words;
  if (first.starts_with('-')) {
    words.insert(words.begin(), "train");
  } else if (std::ranges::find(kCommands, first, &CommandInfo::name) == kCommands.end()) {
    fail("unknown command {:?}: `tandem --help` lists the commands", first);
  }
  return words;
}

// CLI11 would read "-t 10" as -t with the value " 10", and take the file after a boolean flag for
// that flag's value.
void disambiguate(std::vector<std::string>& words, const CLI::App& command) {
  const auto is_positional = [](const CLI::Option* option) { return option->get_positional(); };
  if (command.get_options(is_positional).empty()) return;
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    std::string& word = words[i];
    const size_t space = word.find(' ');
    const CLI::Option* option =
        word.starts_with('-') ? command.get_option_no_throw(word.substr(0, space)) : nullptr;
    if (option == nullptr) continue;
    if (space != std::string::npos) {
      word.replace(space, 1, word.starts_with("--") ? "=" : "");
    } else if (option->get_type_name() == kBooleanKind && i + 1 < words.size() &&
               !is_boolean(words[i + 1])) {
      word += "=yes";
    }
  }
}

}  // namespace

std::optional<Arguments> parse_arguments(std::vector<std::string> command_line) {
  std::vector<std::string> words = words_of(command_line);
  Arguments arguments{.command_line = std::move(command_line)};
  ModeFlags mode;

  CLI::App app("Trains and runs models in eager, static, fast-run and JIT modes.", "tandem");
  app.footer("`tandem COMMAND --help` lists a command's flags.");
  app.set_version_flag("--version", fmt::format("tandem {}", version()));
  app.require_subcommand(1);
  for (const auto& [command, name, help] : kCommands) {
    CLI::App& subcommand = *app.add_subcommand(name, help)->footer("Defaults are in brackets.");
    add_flags(subcommand, command, arguments, mode);
    if (words.front() != name) continue;
    arguments.command = command;
    disambiguate(words, subcommand);
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    fail("{}\n`tandem {} --help` lists the flags.", error.what(), words.front());
  }
  if (arguments.command == Command::kCompile || arguments.command == Command::kRun) {
    if (mode.trains && arguments.options.only_inference)
      fail("--train contradicts --only-inference: leave one out");
    arguments.options.only_inference = !mode.trains;
  }
  // Each side checks its own flags, which another build may read differently.
  if (arguments.command == Command::kCompare) return arguments;
  if (runs_model(arguments.command)) take_defaults_from_model(mode, arguments.options);
  if (arguments.command == Command::kCompile && !mode.names_level()) mode.fuses = true;
  arguments.options.compile = resolve_mode(mode, arguments.options.compile);
  if (!runs_model(arguments.command)) return arguments;
  note_answers(arguments);
  if (arguments.command == Command::kMassif && mode.device == "auto") mode.device = "cpu";
  if (mode.device.starts_with("cuda:sm_") && runs_kernels(arguments.command)) {
    fail("--device: {} is a target for `tandem compile` and `tandem plan`, and runs nothing",
         mode.device);
  }
  resolve_rank_and_device(mode, arguments);
  return arguments;
}

}  // namespace tandem
