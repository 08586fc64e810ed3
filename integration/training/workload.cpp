#include "integration/training/workload.h"

#include "integration/imported/input_values.h"
#include "integration/training/weights.h"
#include "ops/tensor_impl.h"
#include "runtime/error.h"

namespace tandem {
namespace {

ImageSize choose_image_size(const TrainOptions& options, const Workload& workload) {
  if (!options.image_size && workload.dataset && workload.dataset->image_size) {
    return *workload.dataset->image_size;
  }
  const int64_t side = options.image_size.value_or(workload.architecture->default_image_size);
  return {side, side};
}

int64_t choose_classes(const TrainOptions& options, const Workload& workload) {
  if (options.classes) return *options.classes;
  if (workload.dataset && !workload.dataset->may_have_more_classes) {
    return workload.dataset->classes;
  }
  const std::optional<int64_t> stored =
      workload.weights ? stored_classes(*workload.weights) : std::nullopt;
  return stored.value_or(workload.architecture->default_classes);
}

void use_built_in_model(const TrainOptions& options, Workload& workload) {
  workload.architecture = &find_architecture(options.model);
  if (!options.data.empty()) workload.dataset = open_dataset(options.data);
  workload.image_size = choose_image_size(options, workload);
  workload.classes = choose_classes(options, workload);
}

// Opens the data, which has a say in the shapes.
void open_data_for_file(const TrainOptions& options, Workload& workload,
                        imported::ShapeRequest& request) {
  const imported::Network& network = *workload.file.network;
  if (imported::ClassifierLayout::takes_images(network)) {
    workload.dataset = open_dataset(options.data);
    if (!workload.dataset->image_size) return;
    const auto [height, width] = *workload.dataset->image_size;
    const int64_t channels = workload.dataset->channels();
    request.defaults[network.names[network.inputs[0].value]] =
        has_channels_last(network.inputs[0]) ? Shape{1, height, width, channels}
                                             : Shape{1, channels, height, width};
    return;
  }
  const auto file = std::make_shared<const SafetensorsReader>(options.data);
  const std::vector<imported::Array> inputs = read_inputs(file, network);
  for (size_t i = 0; i < inputs.size(); ++i)
    request.named[network.names[network.inputs[i].value]] = inputs[i].shape;
  if (!inputs.empty()) workload.dataset = dataset_of(*file, inputs);
}

void use_model_file(const TrainOptions& options, Workload& workload) {
  workload.file = imported::open_model(options.model_file());
  imported::ShapeRequest request = workload.file.request_from(options);
  request.batch = options.batch_size;
  if (!options.data.empty()) open_data_for_file(options, workload, request);
  const std::vector<Shape> shapes = choose_input_shapes(*workload.file.network, request);
  announce_input_shapes(*workload.file.network, shapes);

  const imported::ClassifierLayout& layout = workload.layout.emplace(workload.file.network, shapes);
  const Shape sample = layout.sample_shape();
  workload.channels = sample[0];
  workload.image_size = {sample[1], sample[2]};
  workload.classes = layout.classes();
  if (options.classes.value_or(workload.classes) != workload.classes) {
    fail("--num-classes is {}, but {} has {}: export it with a head of that size", *options.classes,
         options.model, workload.classes);
  }
  layout.give_notices(!options.only_inference);
}

}  // namespace

Workload::Workload(const TrainOptions& options) {
  const std::filesystem::path& source = options.resume.empty() ? options.weights : options.resume;
  if (!source.empty()) weights = std::make_unique<SafetensorsReader>(source);
  options.model_file().empty() ? use_built_in_model(options, *this)
                               : use_model_file(options, *this);
  if (!dataset) return;

  if (dataset->channels() != channels) {
    fail("{}: tensor \"images\" has {} channels, but {} needs {}: give it as [N, {}, H, W]",
         options.data.string(), dataset->channels(), options.model, channels, channels);
  }
  dataset->require_classes(classes);
  dataset->train->require_size(image_size);
  if (dataset->validation) dataset->validation->require_size(image_size);
}

TensorType Workload::image_type(int64_t rows) const {
  return {
      DType::kF32, {rows, channels, image_size.height, image_size.width}, Layout::kChannelsLast};
}

Tensor Workload::random_images(int64_t rows, uint64_t seed, Device device) const {
  return layout ? layout->random_batch(image_type(rows), seed, device)
                : random_normal(image_type(rows), seed, /*deviation=*/1, device);
}

std::unique_ptr<Module> Workload::build(ModelOptions options) const {
  if (layout) {
    auto model = std::make_unique<imported::Classifier>(
        *layout,
        imported::Model::Options{options.device, options.noise_seed, options.update_statistics});
    if (weights) load_state(*weights, state_of(*model));
    return model;
  }
  options.classes = classes;
  options.random_body = !weights;
  std::unique_ptr<Module> model = architecture->build(options);
  for (const auto& [name, tensor] : state_of(*model)) label_tensor(tensor, {name, Role::kWeights});
  if (weights) load_weights(*weights, *model);
  return model;
}

void Workload::release_files() {
  weights.reset();
  if (file.network) file.network->release_learned_values();
}

}  // namespace tandem
