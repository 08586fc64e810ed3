#include "integration/importers/learning.h"
#include "integration/importers/onnx_file.h"
#include "integration/training/checkpoint.h"
#include "integration/training/inference.h"
#include "integration/training/output_names.h"
#include "integration/training/output_paths.h"
#include "ops/core/apply.h"
#include "tandem/model.h"

namespace tandem {
namespace {

TrainOptions as_flags(const std::filesystem::path& file, const LoadOptions& given) {
  TrainOptions options{.model = file.string(), .seed = given.seed, .weights = given.weights};
  for (const std::string& pattern : given.freeze) options.roles.push_back({pattern, false});
  for (const std::string& pattern : given.learn) options.roles.push_back({pattern, true});
  return options;
}

}  // namespace

struct Model::State {
  State(TrainOptions flags, Device device)
      : options(std::move(flags)),
        device(device),
        network(imported::open_with_weights(options).network),
        model(network, {.device = device, .seed = options.seed}) {
    network->release_learned_values();
    if (!options.weights.empty())
      batches_tracked = stored_batches_tracked(*open_weights(options.weights));
    for (const imported::Input& input : network->inputs) {
      if (!input.decides_shape) continue;
      fail("{}: the values of the input {} decide a shape, so only the command `run` takes it",
           options.model, network->describe(input));
    }
  }

  TrainOptions options;
  Device device;
  std::shared_ptr<imported::Network> network;
  imported::Model model;
  int64_t batches_tracked = 0;
};

Model::Model(const std::filesystem::path& file, const LoadOptions& options)
    : state_(std::make_shared<State>(as_flags(file, options), options.device)) {}

std::vector<std::string> Model::input_names() const {
  std::vector<std::string> names;
  for (const imported::Input& input : state_->network->inputs)
    names.push_back(state_->network->names[input.value]);
  return names;
}

std::vector<std::string> Model::output_names() const {
  std::vector<std::string> names;
  for (const imported::ValueNumber output : state_->network->outputs)
    names.push_back(state_->network->names[output]);
  return names;
}

Tensors Model::operator()(const Tensors& inputs, Use use) const {
  const imported::Network& network = *state_->network;
  if (inputs.size() != network.inputs.size())
    fail("{} takes the inputs {}, but got {}", state_->options.model, input_names(), inputs.size());
  const bool trains = use == Use::kTraining;
  if (trains) require_settled_roles(network, state_->options.model);
  imported::Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Floats would lose their fractions in silence.
    if (is_float(inputs[i].dtype()) && !is_float(network.inputs[i].type))
      fail("the input {} cannot take {}", network.describe(network.inputs[i]), inputs[i].type());
    values.emplace_back(inputs[i], network.inputs[i].type);
  }
  Tensors outputs;
  for (const imported::Value& output : state_->model(
           values, trains ? imported::Purpose::kTraining : imported::Purpose::kEvaluation))
    outputs.push_back(output.on(state_->device));
  after_each_call([state = state_, trains] {
    if (trains) ++state->batches_tracked;
    state->model.require_no_fault();
  });
  return outputs;
}

NamedTensors Model::parameters() const {
  require_settled_roles(*state_->network, state_->options.model);
  return state_->model.state().learned;
}

NamedTensors Model::buffers() const {
  NamedTensors all = state_->model.state().statistics;
  std::ranges::copy(state_->model.state().fixed, std::back_inserter(all));
  return all;
}

void Model::save(const std::filesystem::path& path) const {
  std::vector<std::filesystem::path> sources = input_files(state_->options);
  std::erase(sources, state_->options.weights);
  check_output_name("Model::save", path, FileFormat::kWeights);
  check_output_path("Model::save", path, sources);
  if (const std::optional<std::string> name = first_not_finite(state_->model.state(), nullptr))
    fail<Error>("Model::save: the tensor {:?} is not finite, so nothing is written", *name);
  if (names_onnx_file(path)) return imported::write_onnx(path, state_->model.present_network());
  write_weights(path, state_->model.state(), state_->batches_tracked, state_->network->class_names);
}

}  // namespace tandem
