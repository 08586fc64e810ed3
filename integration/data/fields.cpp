#include "integration/data/fields.h"

#include "runtime/text.h"
#include "runtime/types.h"

namespace tandem {

TensorType Field::for_rows(int64_t rows) const {
  Shape shape = type.shape();
  shape[0] = rows;
  return {type.dtype(), std::move(shape), type.layout()};
}

Field image_field(ImageSize size, int64_t channels, DType dtype, std::string name) {
  return {std::move(name), {dtype, {1, channels, size.height, size.width}, Layout::kChannelsLast}};
}

std::optional<ImageSize> image_size_of(const Fields& fields) {
  if (fields.size() != 1) return std::nullopt;
  const TensorType& type = fields[0].type;
  if (!is_float(type.dtype()) || type.rank() != 4 || !has_layout(type, Layout::kChannelsLast))
    return std::nullopt;
  return ImageSize{type.dim(2), type.dim(3)};
}

int64_t bytes_in_row(const Fields& fields) {
  int64_t bytes = 0;
  for (const Field& field : fields) bytes += field.type.bytes();
  return bytes;
}

std::string describe_sample(const Fields& fields) {
  if (const std::optional<ImageSize> size = image_size_of(fields))
    return fmt::format("{}x{}", size->height, size->width);
  std::string text;
  for (const auto& [name, type] : fields) {
    text += fmt::format("{}{} {}{}", text.empty() ? "" : ", ", one_line(name), type.dtype(),
                        format_shape({type.shape().begin() + 1, type.shape().end()}));
  }
  return text;
}

}  // namespace tandem
