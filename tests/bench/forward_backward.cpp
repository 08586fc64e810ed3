// Holds ResNet50 as a forward and a backward call against the same work as one step.
#include <tandem/compare.h>
#include <tandem/compile.h>
#include <tandem/model.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace {

using namespace tandem;

// The largest relative L2 difference between two tensors.
double difference(const Tensors& first, const Tensors& second) {
  double largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const Tensor gap = first[i] - second[i];
    largest = std::max<double>(largest, sqrt(sum(gap * gap) / sum(first[i] * first[i])).item());
  }
  return largest;
}

}  // namespace

// Takes the batch size and the seconds.
int main(int argc, char** argv) try {
  const int64_t batch = argc > 1 ? std::stoi(argv[1]) : 8;
  const Model model("resnet50");
  Tensors weights;
  for (const NamedTensor& parameter : model.parameters()) weights.push_back(parameter.tensor);
  const Tensor images =
      random_normal({DType::kF32, {batch, 3, 224, 224}, Layout::kChannelsLast}, 0);
  const Tensor labels = full({DType::kI64, {batch}}, 7);
  const CompileOptions jit{.opt_level = 3, .fast_run = true};

  const Compiled step(
      [&](TensorSpan in) {
        return grad(cross_entropy(model({in[0]}, Use::kTraining)[0], in[1]), weights);
      },
      jit);
  const auto whole = [&] { return step({images, labels}); };
  const Compiled network([&](TensorSpan in) { return model({in[0]}, Use::kTraining); }, jit);
  const auto apart = [&] {
    auto [outputs, backward] = network.forward({images}, weights);
    return backward(grad(cross_entropy(outputs[0].require_grad(), labels), outputs));
  };
  std::printf("The gradients differ by at most %.1e.\n", difference(whole(), apart()));

  const SpeedUp found = compare(whole, apart, argc > 2 ? std::stod(argv[2]) : 60);
  std::printf("Two calls run at %.3f of the whole step's speed (%.3f to %.3f, %ld pairs).\n",
              found.value, found.low, found.high, found.pairs);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
