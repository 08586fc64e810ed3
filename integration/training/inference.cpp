#include "integration/training/inference.h"

#include "integration/importers/export.h"
#include "integration/importers/learning.h"
#include "integration/training/checkpoint.h"
#include "integration/training/stored_weights.h"
#include "integration/training/workload.h"
#include "ops/core/tensor_impl.h"

namespace tandem::imported {
namespace {

ModelFile built_in_model(TrainOptions options) {
  options.only_inference = true;
  const Workload workload(options);
  const std::unique_ptr<Module> model = workload.build({.seed = options.seed});
  Network network = network_of(*model, workload.inputs[0].type.dim(1));
  network.class_names = workload.class_names;
  return {std::make_shared<Network>(std::move(network))};
}

ModelFile model_from_file(const TrainOptions& options) {
  if (options.weights.empty()) return open_model(options.model);
  const std::shared_ptr<const SafetensorsReader> weights = open_weights(options.weights);
  ModelFile file = open_model_for(options.model, weights.get());
  file.network->class_names = stored_class_names(*weights);
  const std::vector<Weight*> own = file.network->weights_by_value();
  for (auto& [value, array] : read_stored_values(*file.network, *weights)) {
    array.owner = weights;
    own[value]->array = array.to(own[value]->array.type);
  }
  return file;
}

}  // namespace

ModelFile open_with_weights(const TrainOptions& options) {
  ModelFile file =
      options.model_file().empty() ? built_in_model(options) : model_from_file(options);
  apply_roles(*file.network, {options.roles});
  return file;
}

Inference::Inference(const TrainOptions& options, const ModelFile& file,
                     const std::vector<Array>& inputs, Purpose purpose)
    : device_(options.device),
      dtype_(options.dtype),
      purpose_(purpose),
      network_(file.network),
      model_(file.network,
             {.device = options.device, .seed = options.seed, .fuses_attention = !options.split}),
      runner_(std::bind_front(&Inference::step, this), options.compile) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = network_->inputs[i];
    shapes.push_back(inputs[i].shape);
    Value& bound = bound_.emplace_back();
    if (count_elements(shapes[i]) == 0) {
      bound = Value::empty(input.type, shapes[i]);
    } else if (input.decides_shape) {
      bound = Value::constant(inputs[i].to(input.type));
    } else {
      types_.emplace_back(scalar_type(input.type), shapes[i]);
    }
  }
  announce_input_shapes(*network_, shapes);
  runner_.split_over(options.split);
  runner_.policy().pins = options.pins;
  if (options.compile.fast_run) runner_.policy().remembered = file.choices_for(device_);
}

Tensors Inference::step(TensorSpan inputs) {
  const NoGrad no_grad;
  const Autocast precision(dtype_);
  Values values = bound_;
  const Tensor* next = &inputs[0];
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].defined()) values[i] = {*++next, network_->inputs[i].type};
  }
  outputs_.clear();
  is_computed_.clear();
  Tensors results;
  for (const Value& output : model_(values, purpose_)) {
    outputs_.push_back(output.is_constant() ? output.array()
                                            : Array{output.type(), output.shape()});
    is_computed_.push_back(!output.is_constant());
    if (is_computed_.back())
      results.push_back(
          to_layout(cast(output.tensor(), scalar_type(output.type())), Layout::kRowMajor));
  }
  return results;
}

Tensors Inference::upload(const std::vector<Array>& inputs) const {
  Tensors tensors{full({}, 0, device_)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (bound_[i].defined()) continue;
    tensors.push_back(inputs[i].to(types_[tensors.size()].dtype()).tensor(device_));
    label_tensor(tensors.back(), {network_->names[network_->inputs[i].value], Role::kInputs});
  }
  return tensors;
}

Tensors Inference::run(const Tensors& uploaded) {
  Tensors results = runner_.run(uploaded);
  device_.backend().stream().synchronize();
  model_.require_no_fault();
  return results;
}

std::vector<Array> Inference::download(const Tensors& results) const {
  std::vector<Array> arrays = outputs_;
  auto next = results.begin();
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (is_computed_[i]) arrays[i] = Array::of(*next++).to(arrays[i].type);
  }
  return arrays;
}

}  // namespace tandem::imported
