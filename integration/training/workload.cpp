#include "integration/training/workload.h"

#include "integration/imported/input_values.h"
#include "integration/training/weights.h"
#include "ops/tensor_impl.h"
#include "runtime/error.h"

namespace tandem {
namespace {

ImageSize choose_image_size(const TrainOptions& options, const Workload& workload) {
  if (!options.image_size && workload.dataset && !workload.dataset->shapes.empty()) {
    const Shape& shape = workload.dataset->shapes[0];
    return {shape[2], shape[3]};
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
  workload.inputs = {image_field(choose_image_size(options, workload))};
  workload.classes = choose_classes(options, workload);
}

// Opens the data, which has a say in the shapes.
void open_data_for_file(const TrainOptions& options, Workload& workload,
                        imported::ShapeRequest& request) {
  const DataRequest wanted = imported::data_request_of(*workload.file.network);
  if (wanted.inputs.empty()) fail("the model has no input");
  const Dataset& data = workload.dataset.emplace(open_dataset(options.data, wanted));
  for (size_t i = 0; i < data.shapes.size(); ++i) {
    Shape shape = data.shapes[i];
    if (wanted.has_channels_last) shape = {shape[0], shape[2], shape[3], shape[1]};
    // Images can be resized, so their size only fills in what is open.
    (wanted.takes_images ? request.defaults : request.named)[wanted.inputs[i].name] = shape;
  }
}

void use_model_file(const TrainOptions& options, Workload& workload) {
  workload.file = imported::open_model(options.model_file());
  imported::ShapeRequest request = workload.file.request_from(options);
  request.batch = options.batch_size;
  if (!options.data.empty()) open_data_for_file(options, workload, request);
  const std::vector<Shape> shapes = choose_input_shapes(*workload.file.network, request);
  announce_input_shapes(*workload.file.network, shapes);

  const imported::ClassifierLayout& layout = workload.layout.emplace(workload.file.network, shapes);
  workload.inputs = layout.inputs();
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

  dataset->train->require_shapes(inputs);
  dataset->require_classes(classes);
}

Tensors Workload::random_inputs(int64_t rows, uint64_t seed, Device device) const {
  if (layout) return layout->random_batch(rows, seed, device);
  return {random_normal(inputs[0].for_rows(rows), seed, /*deviation=*/1, device)};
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

Tensor Workload::logits(Module& model, TensorSpan batch) const {
  return layout ? dynamic_cast<imported::Classifier&>(model).classify(batch) : model(batch[0]);
}

void Workload::release_files() {
  weights.reset();
  if (file.network) file.network->release_learned_values();
}

}  // namespace tandem
