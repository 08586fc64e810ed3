#include "integration/nn/models/residual.h"

namespace tandem {
namespace {

constexpr int64_t kFirstChannels = 16;

class PreactBlock : public Module {
 public:
  PreactBlock(Initializer& init, const BlockShape& shape, const ModelOptions& options) {
    const std::vector<BlockShape::Conv> convs = shape.branch();
    for (size_t i = 0; i < convs.size(); ++i) {
      const BatchNormOptions norm = norm_options(options, i + 1 == convs.size());
      branch_.push_back(
          {&add<BatchNorm2d>(numbered("bn", i), init, convs[i].in, norm),
           &add<Conv2d>(numbered("conv", i), init, convs[i].in, convs[i].out, convs[i].options)});
    }
    if (shape.needs_projection()) {
      shortcut_ = &add<Conv2d>("shortcut", init, shape.in, shape.out(), same_conv(1, shape.stride));
    }
  }

 private:
  struct Unit {
    BatchNorm2d* norm;
    Conv2d* conv;
  };

  Tensor forward(Tensor x) override {
    Tensor y = x;
    for (const Unit& unit : branch_) {
      y = named_relu((*unit.norm)(std::move(y)));
      // A projection shares the first activation with the branch.
      if (shortcut_ != nullptr && &unit == &branch_.front()) x = (*shortcut_)(y);
      y = (*unit.conv)(std::move(y));
    }
    return y + x;
  }

  std::vector<Unit> branch_;
  Conv2d* shortcut_ = nullptr;
};

class PreactResNet : public Sequential {
 public:
  PreactResNet(const Architecture& architecture, const ModelOptions& options) {
    Initializer init(options.seed, options.device);
    init.skip_random_values(!options.random_body);
    add<Conv2d>("conv1", init, 3, kFirstChannels, same_conv(3));
    const auto stages = plan_stages(architecture, kFirstChannels);
    for (size_t i = 0; i < stages.size(); ++i) {
      auto& stage = add<Sequential>(numbered("layer", i));
      for (const BlockShape& shape : stages[i]) stage.append<PreactBlock>(init, shape, options);
    }
    const int64_t features = stages.back().back().out();
    add<BatchNorm2d>("bn", init, features, norm_options(options));
    add<Lambda>("relu", relu);
    add<Lambda>("avgpool", global_average_pool);
    init.skip_random_values(false);
    add<Linear>(std::string(kHeadName), init, features, options.classes);
  }
};

}  // namespace

std::unique_ptr<Module> build_preact_resnet(const Architecture& architecture,
                                            const ModelOptions& options) {
  return std::make_unique<PreactResNet>(architecture, options);
}

}  // namespace tandem
