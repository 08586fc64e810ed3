// Updates a model's parameters from the gradients of a loss.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tandem/layers.h"

namespace tandem {

// What any optimiser can do around its own rule.
struct StepOptions {
  // For f16: scales the loss up before its gradients are taken, and skips a step in which they
  // overflow, as PyTorch's GradScaler does.
  bool loss_scaling = false;
  // Shell-style patterns over the names of the parameters that get no weight decay.
  std::vector<std::string> no_decay;
  // Scales the gradients down to this total norm, as `clip_grad_norm_` does.
  std::optional<float> clip_norm;
  // Keeps a sum for each gradient, which `accumulate` needs.
  bool accumulates = false;
};

class LossScaler;

// Build it outside any function being compiled. Its calls inside one become a part of that graph.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Takes the gradients of `loss`, and keeps them for the next `step`.
  void accumulate(const Tensor& loss);
  // Updates the parameters from the mean gradient of `loss` and of those accumulated since the last
  // step. One that no loss depends on is left as it is.
  virtual void step(const Tensor& loss) = 0;

  // Call it between the calls of a compiled function, which then uses the new rate with no
  // recompiling.
  void set_learning_rate(float rate);
  float learning_rate() const { return learning_rate_; }

  // All that is to be saved or restored between two steps, under names such as "exp_avg.fc.bias".
  NamedTensors state() const;
  // The scalars "scale", "good_steps" and "skipped_steps", in that order. Empty without scaling.
  NamedTensors loss_scaling() const;

 protected:
  struct Entry {
    std::string name;
    Tensor parameter;
    float weight_decay = 0;
    // One for each kind that `keep_for_each` has named.
    Tensors state;
  };
  // The gradient is to be multiplied by the factor, if that is defined. A factor of 0 skips the
  // step.
  using Update = std::function<void(Entry&, const Tensor& gradient, const Tensor& factor)>;

  Optimizer(std::string title, NamedTensors parameters, float learning_rate, float weight_decay,
            const StepOptions& options);

  // Throws InputError unless the value is finite, at least 0, and below the limit.
  void check_setting(const std::string& name, double value, std::optional<double> limit = {}) const;
  // Zeros for each parameter.
  void keep_for_each(const std::string& kind);
  void keep(std::string name, const Tensor& tensor) { state_.push_back({std::move(name), tensor}); }
  const Tensor& rate() const { return rate_; }
  // Gives the factor.
  Tensor update_each(const Tensor& loss, const Update& update);

 private:
  Tensors gradients_of(const Tensor& loss) const;
  Tensor factor_for(TensorSpan gradients, Tensor factor);

  std::string title_;
  std::optional<float> clip_norm_;
  float learning_rate_;
  Tensor rate_;
  std::vector<Entry> entries_;
  NamedTensors state_;
  std::shared_ptr<LossScaler> scaler_;
  // For accumulating: each gradient's sum, whether any loss has reached it, and the count of
  // losses.
  Tensors sums_;
  std::vector<bool> is_summed_;
  Tensor summed_losses_;
};

struct SgdOptions {
  float learning_rate = 0.01F;
  float momentum = 0;
  float weight_decay = 0;
  // The same as in StepOptions: either turns it on.
  bool loss_scaling = false;
  bool nesterov = false;
};

// PyTorch's SGD, without dampening.
class Sgd final : public Optimizer {
 public:
  Sgd(NamedTensors parameters, const SgdOptions& options, StepOptions step_options = {});

  void step(const Tensor& loss) override;
  // Under their parameters' names. There are none without momentum.
  NamedTensors velocities() const;

 private:
  SgdOptions options_;
};

struct AdamWOptions {
  float learning_rate = 1e-3F;
  std::array<double, 2> betas{0.9, 0.999};
  float epsilon = 1e-8F;
  float weight_decay = 0.01F;
};

// PyTorch's AdamW, with one count of steps for all the parameters.
class AdamW final : public Optimizer {
 public:
  AdamW(NamedTensors parameters, const AdamWOptions& options, const StepOptions& step_options = {});

  void step(const Tensor& loss) override;

 private:
  AdamWOptions options_;
  Tensor steps_;
};

enum class Schedule : uint8_t {
  kConstant,
  // Half a cosine, which would reach zero one step after the last.
  kCosine,
  // A tenth of the rate after a third of the steps, and a hundredth after two thirds.
  kStep,
};

// The rate for `step`, counted from 0, in a run of `total_steps`. Step i of the warm-up has
// (i + 1) / `warm_up_steps` of the schedule's rate.
float scheduled_rate(Schedule schedule, float base_rate, int64_t step, int64_t total_steps,
                     int64_t warm_up_steps = 0);

}  // namespace tandem
