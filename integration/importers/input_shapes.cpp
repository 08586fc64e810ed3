#include "integration/importers/input_shapes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/error.h"
#include "runtime/session.h"
#include "runtime/text.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostImageChannels = 4;

bool has_batch(const Network& network, const Input& input) {
  const auto& first = network.inputs[0].shape;
  if (!input.shape || !first) return true;
  return !input.shape->empty() && !first->empty() &&
         input.shape->front().size == first->front().size;
}

void require_known_names(const Network& network, const NamedShapes& named) {
  std::vector<std::string> all;
  all.reserve(network.inputs.size());
  for (const Input& input : network.inputs) all.push_back(network.describe(input));
  for (const auto& entry : named) {
    if (std::ranges::any_of(network.inputs, [&](const Input& in) {
          return network.names[in.value] == entry.first;
        }))
      continue;
    fail("--input-shape: the model has no input {:?}. It has {}", entry.first,
         fmt::join(all, ", "));
  }
}

std::map<std::string, int64_t> sizes_of_symbols(const Network& network, const NamedShapes& named) {
  std::map<std::string, int64_t> sizes;
  for (const Input& input : network.inputs) {
    const auto given = named.find(network.names[input.value]);
    if (given == named.end() || !input.shape || input.shape->size() != given->second.size())
      continue;
    for (size_t axis = 0; axis < given->second.size(); ++axis)
      sizes[(*input.shape)[axis].symbol] = given->second[axis];
  }
  sizes.erase("");
  return sizes;
}

Shape fill_in(const Network& network, const Input& input, const ShapeRequest& request,
              const std::map<std::string, int64_t>& symbols) {
  const std::string& name = network.names[input.value];
  const auto usual = request.defaults.find(name);
  if (!input.shape && usual != request.defaults.end()) return usual->second;
  Shape shape;
  for (const auto& [size, symbol] : input.shape.value_or(std::vector<Dimension>(2))) {
    shape.push_back(size == 0 && symbols.contains(symbol) ? symbols.at(symbol) : size);
  }
  if (request.image_size && shape.size() == 4) {
    const size_t height = has_channels_last(input) ? 1 : 2;
    std::tie(shape[height], shape[height + 1]) =
        std::pair(request.image_size->height, request.image_size->width);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && usual != request.defaults.end() && usual->second.size() == shape.size())
      shape[axis] = usual->second[axis];
    if (shape[axis] == 0 && axis == 0) shape[axis] = 1;
    if (shape[axis] > 0) continue;
    fail("the input {} has an open size: give them all with --input-shape {}=...{}",
         network.describe(input), one_line(name),
         shape.size() == 4 ? ", or give --image-size" : "");
  }
  return shape;
}

}  // namespace

bool has_channels_last(const Input& input) {
  const auto is_few = [&](size_t axis) {
    return (*input.shape)[axis].size > 0 && (*input.shape)[axis].size <= kMostImageChannels;
  };
  return input.shape && input.shape->size() == 4 && is_few(3) && !is_few(1);
}

std::vector<Shape> choose_input_shapes(const Network& network, const ShapeRequest& request) {
  require_known_names(network, request.named);
  const std::map<std::string, int64_t> symbols = sizes_of_symbols(network, request.named);
  std::vector<Shape> shapes;
  for (const Input& input : network.inputs) {
    if (input.decides_shape) {
      fail(
          "the values of the input {} decide a shape, so only `tandem run`, which is given them, "
          "can take this model",
          network.describe(input));
    }
    const auto given = request.named.find(network.names[input.value]);
    Shape& shape = shapes.emplace_back(
        given != request.named.end() ? given->second : fill_in(network, input, request, symbols));
    if (request.batch && !shape.empty() && has_batch(network, input)) shape[0] = *request.batch;
  }
  return shapes;
}

std::optional<Rebatching> check_input_shapes(const Network& network,
                                             const std::vector<Shape>& shapes) {
  std::optional<Rebatching> change;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Input& input = network.inputs[i];
    const Shape& shape = shapes[i];
    bool suits = !input.shape || input.shape->size() == shape.size();
    for (size_t axis = 0; suits && input.shape && axis < shape.size(); ++axis) {
      const int64_t fixed = (*input.shape)[axis].size;
      if (fixed == 0 || fixed == shape[axis]) continue;
      if (!change) change = {fixed, shape[axis], shapes};
      suits = axis == 0 && !input.decides_shape && shape[0] > 0 && change->fixed == fixed &&
              change->wanted == shape[0];
      change->declared[i][0] = fixed;
    }
    if (!suits)
      fail("the input {} cannot take the shape {}", network.describe(input), format_shape(shape));
  }
  return change;
}

void announce_input_shapes(const Network& network, const std::vector<Shape>& shapes) {
  if (const std::optional<Rebatching> change = check_input_shapes(network, shapes)) {
    notice("the model fixes its batch size at {}, and is re-batched to {}", change->fixed,
           change->wanted);
  }
}

}  // namespace tandem::imported
