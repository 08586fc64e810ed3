// A safetensors file of `images` and `labels`, used as it is.
#include <algorithm>

#include "integration/data/fingerprint.h"
#include "integration/data/formats.h"
#include "integration/formats/safetensors.h"
#include "runtime/error.h"

namespace tandem {
namespace {

class TensorSplit : public Split {
 public:
  explicit TensorSplit(const std::filesystem::path& path)
      : file_(path), images_(file_.at("images")), labels_(file_.read_integers("labels")) {
    if (!images_.is_float() || images_.shape.size() != 4 || images_.elements == 0) {
      fail("{}: tensor \"images\" is {}, but must be F32[N,C,H,W] with no size of 0", path.string(),
           images_);
    }
    if (file_.at("labels").shape != Shape{images_.shape[0]}) {
      fail("{}: tensor \"labels\" is {}, but \"images\" is {}, which needs I64[{}]", path.string(),
           file_.at("labels"), images_, images_.shape[0]);
    }
  }

  int64_t size() const override { return std::ssize(labels_); }
  int64_t label(int64_t index) const override { return labels_[index]; }
  std::string label_source(int64_t index) const override {
    return fmt::format("{}: row {} of tensor \"labels\"", file_.path().string(), index);
  }
  int64_t channels() const override { return images_.shape[1]; }
  bool may_shuffle() const override { return false; }
  ImageSize image_size() const { return {images_.shape[2], images_.shape[3]}; }

  void require_size(ImageSize size) const override {
    if (size != image_size()) {
      fail("{}: tensor \"images\" is {} and is used as it is, so the image size cannot be {}x{}",
           file_.path().string(), images_, size.height, size.width);
    }
  }

  void load(int64_t index, ImageSize size, Random* /*random*/,
            std::span<float> out) const override {
    const int64_t stride = channels();
    std::vector<float> plane(size.pixels());
    for (int64_t channel = 0; channel < stride; ++channel) {
      file_.read_floats("images", (index * stride + channel) * size.pixels(), plane);
      for (size_t pixel = 0; pixel < plane.size(); ++pixel) {
        out[pixel * stride + channel] = plane[pixel];
      }
    }
  }

  Fingerprint fingerprint() const {
    Fingerprint fingerprint;
    fingerprint.add(images_.shape);
    fingerprint.add(labels_);
    const int64_t image_bytes = std::ssize(images_.bytes) / size();
    for (int64_t index = 0; index < size(); index += Fingerprint::sampling_step(size())) {
      fingerprint.add(images_.bytes.substr(index * image_bytes, image_bytes));
    }
    return fingerprint;
  }

 private:
  SafetensorsReader file_;
  const StoredTensor& images_;
  std::vector<int64_t> labels_;
};

}  // namespace

Dataset open_tensor_file(const std::filesystem::path& path) {
  const auto split = std::make_shared<TensorSplit>(path);
  Dataset data{.format = "safetensors",
               .classes = count_classes(*split),
               .may_have_more_classes = true,
               .image_size = split->image_size(),
               .train = split};
  data.fingerprint = split->fingerprint().describe(data);
  return data;
}

}  // namespace tandem
