// Layers: functions of one tensor that own their weights. Names, shapes and first values follow
// PyTorch and torchvision. Build a model outside any function being compiled.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ops.h"

namespace tandem {

struct NamedTensor {
  // Such as "layer1.0.conv1.weight".
  std::string name;
  Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

// Makes the first values of a model's tensors. The same seed and order of calls give the same
// values on every device.
class Initializer {
 public:
  explicit Initializer(uint64_t seed, Device device = {}) : seed_(seed), device_(device) {}

  // While this is set, random tensors are zeros, which is faster for weights about to be loaded.
  // Later tensors get the values that they would have had anyway.
  void skip_random_values(bool skip) { skip_ = skip; }

  Tensor constant(const TensorType& type, float value) const;
  Tensor normal(const TensorType& type, float deviation);
  // In [-bound, bound).
  Tensor uniform(const TensorType& type, float bound);

 private:
  uint64_t next_seed();

  uint64_t seed_;
  Device device_;
  uint64_t count_ = 0;
  bool skip_ = false;
};

namespace imported {
class NetworkModule;
}

class Module {
 public:
  virtual ~Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  // Runs `forward` under the name that the parent gave this module. Move in an input that you no
  // longer need, and eager mode frees it sooner.
  Tensor operator()(Tensor x);

  // These include the children's. The handles are the module's own, so `assign` changes it.
  NamedTensors parameters() const;
  // State that has no gradient, such as running statistics.
  NamedTensors buffers() const;

  // A module starts in training mode. A compiled function keeps the mode it was traced in.
  void set_training(bool training);
  bool training() const { return training_; }

 protected:
  Module() = default;

  virtual Tensor forward(Tensor x) = 0;

  // A name must be new to this module, and hold no dot.
  Tensor add_parameter(std::string name, Tensor value);
  Tensor add_buffer(std::string name, Tensor value);
  // Builds a child from `args`. It lives as long as this module.
  template <class Child, class... Args>
  Child& add(std::string name, Args&&... args) {
    return static_cast<Child&>(
        adopt(std::move(name), std::make_unique<Child>(std::forward<Args>(args)...)));
  }

  const std::vector<std::unique_ptr<Module>>& children() const { return children_; }

 private:
  // Its tensors keep the names that their file gave them.
  friend class imported::NetworkModule;

  Module& adopt(std::string name, std::unique_ptr<Module> child);
  void check_new_name(const std::string& name) const;
  void collect(NamedTensors Module::* list, const std::string& prefix, NamedTensors& all) const;

  std::string name_;
  NamedTensors parameters_;
  NamedTensors buffers_;
  std::vector<std::unique_ptr<Module>> children_;
  bool training_ = true;
};

// Runs its children in turn. They are named "0", "1" and so on.
class Sequential : public Module {
 public:
  template <class Child, class... Args>
  Child& append(Args&&... args) {
    return add<Child>(std::to_string(children().size()), std::forward<Args>(args)...);
  }

 protected:
  Tensor forward(Tensor x) override;
};

// A function with no weights, such as `relu`, as a layer.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

 protected:
  Tensor forward(Tensor x) override;

 private:
  std::function<Tensor(const Tensor&)> function_;
};

// Each size holds for both the height and the width.
struct Conv2dOptions {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

// The weight is channels-last, and starts as in torchvision's ResNets: He's normal, by fan-out.
class Conv2d : public Module {
 public:
  Conv2d(Initializer& init, int64_t in_channels, int64_t out_channels,
         const Conv2dOptions& options);

 protected:
  Tensor forward(Tensor x) override;

 private:
  ConvOptions options_;
  Tensor weight_;
  Tensor bias_;
};

struct BatchNormOptions {
  float epsilon = 1e-5F;
  // The share of each batch in the running statistics.
  float momentum = 0.1F;
  // Whether training updates the running statistics. Evaluation always uses them.
  bool update_statistics = true;
  float initial_weight = 1;
};

class BatchNorm2d : public Module {
 public:
  BatchNorm2d(Initializer& init, int64_t channels, const BatchNormOptions& options = {});

 protected:
  Tensor forward(Tensor x) override;

 private:
  BatchNormOptions options_;
  Tensor weight_;
  Tensor bias_;
  Tensor running_mean_;
  Tensor running_variance_;
};

class Linear : public Module {
 public:
  Linear(Initializer& init, int64_t in_features, int64_t out_features, bool bias = true);

 protected:
  Tensor forward(Tensor x) override;

 private:
  Tensor weight_;
  Tensor bias_;
};

}  // namespace tandem
