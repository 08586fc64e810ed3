#include "integration/imported/inference.h"

#include "integration/imported/export.h"
#include "integration/training/checkpoint.h"
#include "integration/training/workload.h"
#include "ops/tensor_impl.h"

namespace tandem::imported {
namespace {

ModelFile built_in_model(TrainOptions options) {
  options.only_inference = true;
  const Workload workload(options);
  const std::unique_ptr<Module> model = workload.build({.seed = options.seed});
  return {std::make_shared<Network>(network_of(*model, workload.inputs[0].type.dim(1)))};
}

}  // namespace

ModelFile open_with_weights(const TrainOptions& options) {
  if (options.model_file().empty()) return built_in_model(options);
  ModelFile file = open_model(options.model);
  if (options.weights.empty()) return file;
  const Model model(file.network, {});
  NamedTensors state = model.parameters();
  state.insert(state.end(), model.buffers().begin(), model.buffers().end());
  load_state(*open_weights(options.weights), state);
  adopt_weights(*file.network, state);
  return file;
}

Inference::Inference(const TrainOptions& options, const ModelFile& file,
                     const std::vector<Array>& inputs)
    : device_(options.device),
      dtype_(options.dtype),
      network_(file.network),
      model_(file.network, {.device = options.device, .seed = options.seed}),
      runner_(std::bind_front(&Inference::step, this), options.compile) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = network_->inputs[i];
    shapes.push_back(inputs[i].shape);
    Value& bound = bound_.emplace_back();
    if (count_elements(shapes[i]) == 0) {
      bound = Value::empty(input.type, shapes[i]);
    } else if (input.decides_shape) {
      bound = Value(Value::constant(inputs[i]).tensor(), input.type).as_constant();
    } else {
      types_.emplace_back(running_type(input.type), shapes[i]);
    }
  }
  announce_input_shapes(*network_, shapes);
  runner_.split_over(options.split);
  if (options.compile.fast_run) runner_.policy().pinned = file.choices_for(device_);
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
  for (const Value& output : model_(values, Purpose::kAsWritten)) {
    outputs_.push_back(output.is_constant() ? output.array()
                                            : Array{output.type(), output.shape()});
    is_computed_.push_back(!output.is_constant());
    if (is_computed_.back())
      results.push_back(
          to_layout(cast(output.tensor(), running_type(output.type())), Layout::kRowMajor));
  }
  return results;
}

Tensors Inference::upload(const std::vector<Array>& inputs) const {
  Tensors tensors{full({}, 0, device_)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (bound_[i].defined()) continue;
    tensors.push_back(cast(inputs[i].tensor(device_), types_[tensors.size()].dtype()));
    label_tensor(tensors.back(), {network_->names[network_->inputs[i].value], Role::kInputs});
  }
  return tensors;
}

Tensors Inference::run(const Tensors& uploaded) {
  Tensors results = runner_.run(uploaded);
  device_.backend().stream().synchronize();
  return results;
}

std::vector<Array> Inference::download(const Tensors& results) const {
  std::vector<Array> arrays = outputs_;
  auto next = results.begin();
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (is_computed_[i]) arrays[i] = Array::of(*next++, arrays[i].type);
  }
  return arrays;
}

}  // namespace tandem::imported
