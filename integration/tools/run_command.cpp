// `tandem run`: a model's outputs for the inputs of a file.
#include <fmt/ranges.h>

#include <algorithm>

#include "integration/importers/input_values.h"
#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/prepared_step.h"
#include "integration/training/inference.h"
#include "integration/training/output_paths.h"
#include "integration/training/profile_output.h"
#include "profiler/recording/recorder.h"
#include "runtime/session.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using imported::Array;
using imported::Network;

constexpr int64_t kUsualWarmUp = 2;

void check_flags(const Arguments& arguments) {
  const TrainOptions& options = arguments.options;
  if (arguments.input.empty())
    fail("--input is missing: give a safetensors file with the model's inputs");
  if (arguments.output.empty() && !options.timed_steps)
    fail("give --output for the results, or --run-iter to time the model");
  if (!options.profile.empty() && !options.timed_steps)
    fail("--dump-prof needs steps to time: give --run-iter");
  if (!options.data.empty() || options.counts_epochs() || !options.input_shapes.empty()) {
    fail(
        "`tandem run` takes its values and shapes from --input: leave out --data, --epochs and "
        "--input-shape");
  }
  check_options(options);
  std::vector<std::filesystem::path> taken = input_files(options);
  taken.push_back(arguments.input);
  check_output_path("--dump-prof", options.profile, taken);
  taken.push_back(options.profile);
  check_output_path("--output", arguments.output, taken);
}

std::vector<Array> read_given(const std::filesystem::path& path, const Network& network) {
  const auto file = std::make_shared<const SafetensorsReader>(path);
  std::vector<Array> inputs = read_inputs(file, network);
  std::map<std::string, StoredTensor> unused = file->tensors();
  for (const imported::Input& input : network.inputs) unused.erase(network.names[input.value]);
  if (!unused.empty()) {
    notice("the model has no input {:?}{}, so that is ignored", unused.begin()->first,
           unused.size() > 1 ? fmt::format(", nor {} others of the file", unused.size() - 1) : "");
  }
  return inputs;
}

// The seconds of each timed step.
std::vector<double> time_steps(const TrainOptions& options, std::string_view sizes,
                               const std::function<void()>& step) {
  for (int64_t i = options.warm_up ? options.warm_up_steps.value_or(kUsualWarmUp) : 0; i > 0; --i)
    step();
  std::optional<profiler::Recorder> recorder;
  if (!options.profile.empty()) recorder.emplace(options.device);
  std::vector<double> seconds;
  while (seconds.size() < *options.timed_steps) {
    const Stopwatch clock;
    recorder ? recorder->record(step, 0) : step();
    seconds.push_back(clock.seconds());
  }
  if (recorder)
    write_profile(options,
                  labelled(recorder->profile(), options, fmt::format("inference, {}", sizes)));
  return seconds;
}

void write_outputs(const std::filesystem::path& path, const Network& network,
                   const std::vector<Array>& outputs) {
  SafetensorsWriter file;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array& output = outputs[i];
    file.add_stored(network.names[network.outputs[i]],
                    {stored_name(output.type), output.shape, imported::count_elements(output.shape),
                     output.bytes});
  }
  file.write(path);
}

void print_results(const std::string& title, const Network& network,
                   const std::vector<Array>& outputs, const StepStats& stats,
                   std::vector<double> seconds) {
  Json listed = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    listed.push_back({{"name", network.names[network.outputs[i]]},
                      {"dtype", stored_name(outputs[i].type)},
                      {"shape", outputs[i].shape}});
  }
  give_versioned({{"step", title},
                  {"outputs", listed},
                  {"kernels_per_step", stats.kernels},
                  {"tune_s", stats.tune_seconds},
                  {"threads", cpu_threads()},
                  {"step_s", seconds}});
  say("{}\n", title);
  for (size_t i = 0; i < outputs.size(); ++i) {
    say("{} {}{}\n", one_line(network.names[network.outputs[i]]), stored_name(outputs[i].type),
        format_shape(outputs[i].shape));
  }
  if (seconds.empty()) return;
  std::ranges::sort(seconds);
  say("{} ms, the median of {} steps ({} to {} ms); {} kernels a step\n",
      milliseconds((seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2),
      seconds.size(), milliseconds(seconds.front()), milliseconds(seconds.back()), stats.kernels);
}

}  // namespace

ExitCode run_inference(const Arguments& arguments) {
  const TrainOptions& options = arguments.options;
  check_flags(arguments);
  const imported::ModelFile file = imported::open_with_weights(options);
  const Network& network = *file.network;
  const std::vector<Array> inputs = read_given(arguments.input, network);
  imported::Inference inference(
      options, file, inputs,
      arguments.runs_as_written ? imported::Purpose::kAsWritten : imported::Purpose::kEvaluation);
  file.network->release_learned_values();
  inference.prepare();

  const Tensors uploaded = inference.upload(inputs);
  const std::vector<Array> outputs = inference.download(inference.run(uploaded));
  std::string sizes;
  for (const Array& input : inputs) sizes += (sizes.empty() ? "" : " ") + format_shape(input.shape);
  const auto step = [&] {
    throw_if_interrupted();
    inference.run(uploaded);
  };
  const std::vector<double> seconds =
      options.timed_steps ? time_steps(options, sizes, step) : std::vector<double>();
  if (!arguments.output.empty()) write_outputs(arguments.output, network, outputs);
  print_results(step_title(options, sizes), network, outputs, inference.runner().stats(), seconds);
  return ExitCode::kDone;
}

}  // namespace tandem
