#include "integration/data/tensor_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/elements.h"
#include "runtime/error.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// The ends of the integers that an input takes.
std::pair<int64_t, uint64_t> range_of(DType dtype) {
  return with_element_type(dtype, []<class T>(T) -> std::pair<int64_t, uint64_t> {
    if constexpr (std::is_integral_v<T>) {
      return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    }
    return {0, 1};
  });
}

template <class Stored>
void require_integers_fit(std::string_view bytes, const WantedInput& input) {
  const auto [least, most] = range_of(input.dtype);
  const int64_t limit = input.index_limit;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Stored)) {
    Stored value;
    std::memcpy(&value, &bytes[at], sizeof value);
    if (limit > 0 && (std::cmp_less(value, -limit) || std::cmp_greater_equal(value, limit)))
      fail("holds {}, which is outside the model's table of {} entries", value, limit);
    if (std::cmp_less(value, least) || std::cmp_greater(value, most))
      fail("holds {}, which does not fit the model's {}", value, stored_name(input.dtype));
  }
}

// Writes [channels, pixels] as [pixels, channels].
template <class T>
void interleave(const std::byte* planes, int64_t channels, int64_t pixels, std::byte* out) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      std::memcpy(out + (pixel * channels + channel) * sizeof(T),
                  planes + (channel * pixels + pixel) * sizeof(T), sizeof(T));
    }
  }
}

// The tensor that gives one input.
struct Column {
  std::string_view row(int64_t index) const {
    const size_t bytes = tensor.bytes.size() / shape[0];
    return tensor.bytes.substr(index * bytes, bytes);
  }

  void load(int64_t index, const TensorType& type, std::byte* out) const {
    const auto* stored = reinterpret_cast<const std::byte*>(row(index).data());
    if (type.layout() == Layout::kRowMajor || has_channels_last)
      return convert_elements(stored, dtype, out, type.dtype(), type.elements());
    std::vector<std::byte> converted(dtype == type.dtype() ? 0 : type.bytes());
    if (!converted.empty()) {
      convert_elements(stored, dtype, converted.data(), type.dtype(), type.elements());
      stored = converted.data();
    }
    with_element_type(type.dtype(), [&]<class T>(T) {
      interleave<T>(stored, type.dim(1), type.elements() / type.dim(1), out);
    });
  }

  std::string name;
  StoredTensor tensor;
  DType dtype;
  // With images as [N, C, H, W], however they are stored.
  Shape shape;
  bool has_channels_last = false;
};

Column find_column(const SafetensorsReader& file, const WantedInput& input,
                   const DataRequest& request) {
  const std::string path = file.path().string();
  const bool is_sole = request.inputs.size() == 1;
  const std::string name = is_sole && !file.contains(input.name) ? "images" : input.name;
  if (!file.contains(name)) {
    fail("{} lacks the model's input {:?}: store it under that name{}", path, input.name,
         name != input.name ? ", or as \"images\"" : "");
  }
  require_suitable(file, name, input);
  const StoredTensor& tensor = file.at(name);
  const Shape& shape = tensor.shape;
  if (tensor.elements == 0 || shape.empty() || (request.takes_images && shape.size() != 4)) {
    fail("{}: tensor {:?} is {}, but must be {} with no size of 0", path, name, tensor,
         request.takes_images ? "[N,C,H,W]" : "[N,...]");
  }
  Column column{name, tensor, *tensor.element_type(), shape};
  if (request.has_channels_last && shape[3] == request.channels &&
      (name != "images" || shape[1] != request.channels)) {
    column.shape = {shape[0], shape[3], shape[1], shape[2]};
    column.has_channels_last = true;
  }
  return column;
}

Column find_labels(const SafetensorsReader& file, LabelKind kind) {
  const StoredTensor& tensor = file.at("labels");
  const std::optional<DType> dtype = tensor.element_type();
  if (!dtype || tensor.elements == 0 || tensor.shape.empty() ||
      (kind == LabelKind::kClasses && is_float(*dtype))) {
    fail("{}: tensor \"labels\" is {}, but {}", file.path().string(), tensor,
         kind == LabelKind::kClasses ? "the loss, cross-entropy, needs the numbers of classes as "
                                       "I64[N,...]. For other labels, choose a --loss"
                                     : "must be F32[N,...]");
  }
  return {"labels", tensor, *dtype, tensor.shape};
}

class TensorSplit : public Split {
 public:
  TensorSplit(const std::filesystem::path& path, const DataRequest& request) : file_(path) {
    for (const WantedInput& input : request.inputs)
      columns_.push_back(find_column(file_, input, request));
    const Column& first = columns_.at(0);
    const auto require_rows = [&](const Column& column) {
      StoredTensor needed = column.tensor;
      if (std::exchange(needed.shape[0], size()) == size()) return;
      fail("{}: tensor {:?} is {}, but {:?} is {}, which needs {}", path.string(), column.name,
           column.tensor, first.name, first.tensor, needed);
    };
    std::ranges::for_each(columns_, require_rows);
    classes_.resize(size());
    if (request.labels == LabelKind::kNone) return;
    require_rows(labels_.emplace(find_labels(file_, request.labels)));
    for (int64_t index = 0; index < size(); ++index) {
      throw_if_interrupted();
      request.labels == LabelKind::kClasses ? note_classes(index)
                                            : require_numbers(index, request.labels);
    }
  }

  int64_t size() const override { return columns_[0].shape[0]; }
  int64_t label(int64_t index) const override { return classes_[index]; }
  Shape label_shape() const override {
    Shape shape = labels_ ? labels_->shape : Shape{1};
    shape[0] = 1;
    return shape;
  }
  void load_labels(int64_t index, DType dtype, std::byte* row) const override {
    labels_->load(index, {dtype, label_shape()}, row);
  }
  std::string label_source(int64_t index) const override {
    return fmt::format("{}: row {} of tensor \"labels\"", file_.path().string(), index);
  }
  std::filesystem::path source() const override { return file_.path(); }

  void add_to(DataFingerprint& fingerprint) const override {
    const auto add = [&](const Column& column) {
      fingerprint.contents.add(column.tensor.dtype);
      fingerprint.contents.add(column.tensor.shape);
      for (int64_t index = 0; index < size(); ++index) {
        throw_if_interrupted();
        fingerprint.contents.add(column.row(index));
      }
    };
    fingerprint.contents.add(classes_);
    std::ranges::for_each(columns_, add);
    if (labels_ && !are_labels_classes_) add(*labels_);
  }

  void require_shapes(const Fields& inputs) const override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Column& column = columns_[i];
      const Shape wanted = inputs[i].for_rows(size()).shape();
      if (wanted == column.shape) continue;
      if (image_size_of(inputs) && wanted[1] != column.shape[1]) {
        fail("{}: tensor {:?} has {} channels, but the model needs {}: give it as [N, {}, H, W]",
             file_.path().string(), column.name, column.shape[1], wanted[1], wanted[1]);
      }
      fail("{}: tensor {:?} is {} and is used as it is, so a sample cannot be {}",
           file_.path().string(), column.name, column.tensor, describe_sample({inputs[i]}));
    }
  }

  void load(int64_t index, const Fields& inputs, Random* /*random*/,
            std::span<std::byte* const> rows) const override {
    for (size_t i = 0; i < inputs.size(); ++i) columns_[i].load(index, inputs[i].type, rows[i]);
  }

  std::vector<Shape> shapes() const {
    std::vector<Shape> shapes(columns_.size());
    std::ranges::transform(columns_, shapes.begin(), &Column::shape);
    return shapes;
  }

 private:
  template <class T>
  std::vector<T> labels_of(int64_t index, DType dtype) const {
    std::vector<T> values(labels_->tensor.elements / size());
    load_labels(index, dtype, reinterpret_cast<std::byte*>(values.data()));
    return values;
  }

  void note_classes(int64_t index) {
    const std::vector<int64_t> values = labels_of<int64_t>(index, DType::kI64);
    const auto wrong = std::ranges::find_if(
        values, [](int64_t value) { return value < 0 && value != kIgnoredLabel; });
    classes_[index] = wrong != values.end() ? *wrong : std::ranges::max(values);
    are_labels_classes_ = values.size() == 1;
  }

  void require_numbers(int64_t index, LabelKind kind) const {
    for (const float value : labels_of<float>(index, DType::kF32)) {
      if (kind == LabelKind::kNumbers ? std::isfinite(value) : value >= 0 && value <= 1) continue;
      fail("{} holds {}, but the loss needs {}", label_source(index), value,
           kind == LabelKind::kNumbers ? "finite numbers" : "probabilities, from 0 to 1");
    }
  }

  SafetensorsReader file_;
  std::vector<Column> columns_;
  std::optional<Column> labels_;
  // As `label` gives them, and whether they are all there is to the labels.
  std::vector<int64_t> classes_;
  bool are_labels_classes_ = false;
};

}  // namespace

void require_suitable(const SafetensorsReader& file, const std::string& tensor,
                      const WantedInput& input) {
  const StoredTensor& stored = file.at(tensor);
  const std::optional<DType> dtype = stored.element_type();
  try {
    if (!dtype || is_float(*dtype) != is_float(input.dtype))
      fail("is {}, but the model takes {}", stored, stored_name(input.dtype));
    if (*dtype == input.dtype && input.index_limit == 0) return;
    with_element_type(*dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) require_integers_fit<T>(stored.bytes, input);
    });
  } catch (const InputError& error) {
    fail("{}: tensor {:?} {}", file.path().string(), tensor, error.what());
  }
}

Dataset open_tensor_file(const std::filesystem::path& path, const DataRequest& request) {
  const auto split = std::make_shared<TensorSplit>(path, request);
  return {.format = "safetensors",
          .classes = count_classes(*split),
          .may_have_more_classes = true,
          .shapes = split->shapes(),
          .train = split};
}

}  // namespace tandem
