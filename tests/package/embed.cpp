// Trains an ONNX classifier on this program's own memory, within a budget, and writes a profile.
#include <tandem/borrow.h>
#include <tandem/compile.h>
#include <tandem/model.h>
#include <tandem/optimizer.h>
#include <tandem/profile.h>
#include <tandem/session.h>

#include <cstdio>
#include <random>

int main(int argc, char** argv) try {
  using namespace tandem;
  const Session session({.threads = 2});
  const InSession entered(session);
  const Model model(argc > 1 ? argv[1] : "classifier.onnx");
  Sgd sgd(model.parameters(), {.learning_rate = 0.1F, .momentum = 0.9F});
  const Compiled step(
      [&](TensorSpan batch) {
        const Tensor loss = cross_entropy(model({batch[0]}, Use::kTraining)[0], batch[1]);
        sgd.step(loss);
        return Tensors{loss};
      },
      {.opt_level = 3, .memory = {.recompute = true, .budget = 12 << 20}});

  const TensorType image_type(DType::kF32, {16, 3, 64, 64});
  std::vector<float> images(image_type.elements());
  std::vector<int64_t> labels(16);
  float loss = 0;
  const Tensors batch{borrow(image_type, images.data()),
                      borrow({DType::kI64, {16}}, labels.data())};
  const Tensors results{borrow({DType::kF32, {}}, &loss)};

  // Each image is noise, and brighter in the channel that its label names.
  std::mt19937 random;
  const auto train = [&] {
    for (int64_t& label : labels) label = static_cast<int64_t>(random() % 3);
    for (size_t i = 0; i < images.size(); ++i) {
      const auto plane = static_cast<int64_t>(i) / (64 * 64);
      images[i] = std::normal_distribution<float>(plane % 3 == labels[plane / 3] ? 1 : 0)(random);
    }
    step(batch, results);
  };
  train();
  const float first_loss = loss;
  Profiler profiler;
  for (int i = 0; i < 30; ++i) profiler.step(train);
  profiler.save("profile.json");
  std::printf("loss %.3f -> %.3f, in %.1f MiB\n", first_loss, loss,
              static_cast<double>(session.memory().peak) / (1 << 20));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
