// A by-value input is the signature of `forward`, whether or not a layer can use the ownership.
// NOLINTBEGIN(performance-unnecessary-value-param)
#include "tandem/layers.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/core/tensor_impl.h"
#include "ops/core/updates.h"
#include "runtime/error.h"
#include "runtime/random.h"

namespace tandem {
namespace {

TensorType vector_of(int64_t size) { return {DType::kF32, {size}}; }

float inverse_root(int64_t count) { return 1 / std::sqrt(static_cast<float>(count)); }

}  // namespace

Tensor Initializer::constant(const TensorType& type, float value) const {
  return full(type, value, device_);
}

Tensor Initializer::normal(const TensorType& type, float deviation) {
  const uint64_t seed = next_seed();
  return skip_ ? constant(type, 0) : random_normal(type, seed, deviation, device_);
}

Tensor Initializer::uniform(const TensorType& type, float bound) {
  const uint64_t seed = next_seed();
  return skip_ ? constant(type, 0) : random_uniform(type, seed, -bound, bound, device_);
}

uint64_t Initializer::next_seed() { return Random{seed_, count_++}.bits(); }

Tensor Module::operator()(Tensor x) {
  std::optional<LayerName> scope;
  if (!name_.empty()) scope.emplace(name_);
  return forward(std::move(x));
}

NamedTensors Module::parameters() const {
  NamedTensors all;
  collect(&Module::parameters_, "", all);
  return all;
}

NamedTensors Module::buffers() const {
  NamedTensors all;
  collect(&Module::buffers_, "", all);
  return all;
}

void Module::collect(NamedTensors Module::* list, const std::string& prefix,
                     NamedTensors& all) const {
  for (const auto& [name, tensor] : this->*list) all.push_back({prefix + name, tensor});
  for (const auto& child : children_) child->collect(list, prefix + child->name_ + ".", all);
}

void Module::set_training(bool training) {
  training_ = training;
  for (const auto& child : children_) child->set_training(training);
}

Tensor Module::add_parameter(std::string name, Tensor value) {
  check_new_name(name);
  label_tensor(value, {name, Role::kWeights});
  parameters_.push_back({std::move(name), value.require_grad()});
  return value;
}

Tensor Module::add_buffer(std::string name, Tensor value) {
  check_new_name(name);
  label_tensor(value, {name, Role::kWeights});
  buffers_.push_back({std::move(name), value});
  return value;
}

Module& Module::adopt(std::string name, std::unique_ptr<Module> child) {
  check_new_name(name);
  child->name_ = std::move(name);
  child->set_training(training_);
  return *children_.emplace_back(std::move(child));
}

void Module::check_new_name(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail("{:?} cannot name a part of a module: give a name that is not empty and has no dot", name);
  }
  const auto is_taken = [&](const NamedTensor& entry) { return entry.name == name; };
  if (std::ranges::any_of(parameters_, is_taken) || std::ranges::any_of(buffers_, is_taken) ||
      std::ranges::any_of(children_, [&](const auto& child) { return child->name_ == name; })) {
    fail("this module already has a part named {:?}: give each part a name of its own", name);
  }
}

Tensor Sequential::forward(Tensor x) {
  for (const auto& child : children()) x = (*child)(std::move(x));
  return x;
}

Tensor Lambda::forward(Tensor x) { return function_(x); }

Conv2d::Conv2d(Initializer& init, int64_t in_channels, int64_t out_channels,
               const Conv2dOptions& options)
    : options_{.stride = {options.stride, options.stride},
               .padding = {options.padding, options.padding, options.padding, options.padding},
               .dilation = {options.dilation, options.dilation},
               .groups = options.groups} {
  if (options.groups < 1 || in_channels % options.groups != 0 ||
      out_channels % options.groups != 0) {
    fail("Conv2d: {} groups do not divide both {} input and {} output channels", options.groups,
         in_channels, out_channels);
  }
  const TensorType type(
      DType::kF32, {out_channels, in_channels / options.groups, options.kernel, options.kernel},
      Layout::kChannelsLast);
  const int64_t fan_in = type.elements() / type.dim(0);
  const int64_t fan_out = type.elements() / type.dim(1);
  weight_ = add_parameter("weight", init.normal(type, std::sqrt(2.0F) * inverse_root(fan_out)));
  if (options.bias) {
    bias_ = add_parameter("bias", init.uniform(vector_of(out_channels), inverse_root(fan_in)));
  }
}

Tensor Conv2d::forward(Tensor x) { return conv2d(x, weight_, bias_, options_); }

BatchNorm2d::BatchNorm2d(Initializer& init, int64_t channels, const BatchNormOptions& options)
    : options_(options),
      weight_(add_parameter("weight", init.constant(vector_of(channels), options.initial_weight))),
      bias_(add_parameter("bias", init.constant(vector_of(channels), 0))),
      running_mean_(add_buffer("running_mean", init.constant(vector_of(channels), 0))),
      running_variance_(add_buffer("running_var", init.constant(vector_of(channels), 1))) {}

Tensor BatchNorm2d::forward(Tensor x) {
  if (!training()) {
    return batch_norm_inference(x, weight_, bias_, running_mean_, running_variance_,
                                options_.epsilon);
  }
  const BatchNormResult batch = batch_norm_training(x, weight_, bias_, options_.epsilon);
  if (options_.update_statistics) {
    update_running_statistics(running_mean_, running_variance_, batch, options_.momentum);
  }
  return batch.output;
}

Linear::Linear(Initializer& init, int64_t in_features, int64_t out_features, bool bias) {
  const TensorType type(DType::kF32, {out_features, in_features});
  const float bound = inverse_root(in_features);
  weight_ = add_parameter("weight", init.uniform(type, bound));
  if (bias) bias_ = add_parameter("bias", init.uniform(vector_of(out_features), bound));
}

Tensor Linear::forward(Tensor x) { return linear(x, weight_, bias_); }

}  // namespace tandem
// NOLINTEND(performance-unnecessary-value-param)
