#include "integration/nn/models/residual.h"

namespace tandem {
namespace {

constexpr int64_t kStemChannels = 64;

class Block : public Module {
 public:
  Block(Initializer& init, const BlockShape& shape, const ModelOptions& options) {
    const std::vector<BlockShape::Conv> convs = shape.branch();
    for (size_t i = 0; i < convs.size(); ++i) {
      const BatchNormOptions norm = norm_options(options, i + 1 == convs.size());
      branch_.push_back(
          {&add<Conv2d>(numbered("conv", i), init, convs[i].in, convs[i].out, convs[i].options),
           &add<BatchNorm2d>(numbered("bn", i), init, convs[i].out, norm)});
    }
    if (shape.needs_projection()) {
      downsample_ = &add<Sequential>("downsample");
      downsample_->append<Conv2d>(init, shape.in, shape.out(), same_conv(1, shape.stride));
      downsample_->append<BatchNorm2d>(init, shape.out(), norm_options(options));
    }
  }

 private:
  struct Unit {
    Conv2d* conv;
    BatchNorm2d* norm;
  };

  Tensor forward(Tensor x) override {
    Tensor y = x;
    for (const Unit& unit : branch_) {
      y = (*unit.norm)((*unit.conv)(std::move(y)));
      if (&unit != &branch_.back()) y = named_relu(y);
    }
    if (downsample_ != nullptr) x = (*downsample_)(std::move(x));
    y = y + std::exchange(x, {});
    return named_relu(y);
  }

  std::vector<Unit> branch_;
  Sequential* downsample_ = nullptr;
};

Tensor stem_pool(const Tensor& x) {
  return max_pool2d(x, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1, 1, 1}});
}

class ResNet : public Sequential {
 public:
  ResNet(const Architecture& architecture, const ModelOptions& options) {
    Initializer init(options.seed, options.device);
    init.skip_random_values(!options.random_body);
    add<Conv2d>("conv1", init, 3, kStemChannels, same_conv(7, 2));
    add<BatchNorm2d>("bn1", init, kStemChannels, norm_options(options));
    add<Lambda>("relu", relu);
    add<Lambda>("maxpool", stem_pool);
    const auto stages = plan_stages(architecture, kStemChannels);
    for (size_t i = 0; i < stages.size(); ++i) {
      auto& stage = add<Sequential>(numbered("layer", i));
      for (const BlockShape& shape : stages[i]) stage.append<Block>(init, shape, options);
    }
    add<Lambda>("avgpool", global_average_pool);
    init.skip_random_values(false);
    add<Linear>(std::string(kHeadName), init, stages.back().back().out(), options.classes);
  }
};

}  // namespace

std::unique_ptr<Module> build_resnet(const Architecture& architecture,
                                     const ModelOptions& options) {
  return std::make_unique<ResNet>(architecture, options);
}

}  // namespace tandem
