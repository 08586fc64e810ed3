// Einsum, as matrix products of its operands from left to right.
#include <algorithm>
#include <cctype>
#include <map>

#include "integration/importers/operators/table.h"
#include "ops/core/apply.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

// One character for each axis. The axes of an ellipsis are digits, and the last of them is
// always 9.
using Subscripts = std::string;

Subscripts read_subscripts(std::string term, int64_t hidden_axes) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char letter) { return std::isalpha(letter) != 0; }))
    fail("its equation may hold only letters, and one ellipsis in a term");
  if (dots != std::string::npos)
    term.insert(dots, std::string_view("0123456789").substr(10 - hidden_axes));
  return term;
}

struct Equation {
  explicit Equation(const Call& call) {
    const Attribute* given = call.attribute("equation");
    std::string text = given != nullptr ? given->text : "";
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow) + ",";
    int64_t hidden_axes = 0;
    for (size_t start = 0, end = 0; (end = left.find(',', start)) != std::string::npos;
         start = end + 1) {
      const std::string term = left.substr(start, end - start);
      const int rank = call.input(inputs.size()).rank();
      const int64_t hidden = std::max<int64_t>(rank + 3 - std::ssize(term), 0);
      if (term.find("...") != std::string::npos) hidden_axes = std::max(hidden_axes, hidden);
      inputs.push_back(read_subscripts(term, hidden));
      require_count("a term of its equation", inputs.back().size(), rank);
    }
    require_count("its equation", inputs.size(), call.input_count());
    std::string right = arrow != std::string::npos ? text.substr(arrow + 2) : "...";
    for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
      if (std::ranges::count(left, letter) == 1) right += letter;
    }
    output = read_subscripts(right, hidden_axes);
  }

  std::vector<Subscripts> inputs;
  Subscripts output;
};

bool holds(std::string_view subscripts, char letter) {
  return subscripts.find(letter) != std::string_view::npos;
}

Subscripts those_of(Subscripts subscripts, const auto& is_kept) {
  std::erase_if(subscripts, std::not_fn(is_kept));
  return subscripts;
}

// It has no letter twice, and no axis of size 1.
struct Factor {
  // Takes the diagonal of axes that share a letter.
  static Factor of(const Tensor& x, const Subscripts& given) {
    Subscripts own;
    Shape shape;
    Box::Side from;
    for (int axis = 0; axis < x.type().rank(); ++axis) {
      if (x.dim(axis) != x.dim(static_cast<int>(given.find(given[axis]))))
        fail("{} has no diagonal", x.type());
      if (x.dim(axis) == 1) continue;
      if (!holds(own, given[axis])) {
        own += given[axis];
        shape.push_back(x.dim(axis));
        from.strides.push_back(0);
      }
      from.strides[own.find(given[axis])] += x.type().strides()[axis];
    }
    const TensorType to(x.dtype(), shape);
    if (to.elements() == x.type().elements()) return {reshape(x, shape), own};
    return {apply_one(Rearrange{to, {Box(shape, from, {0, to.strides()})}}, {x}), own};
  }

  Shape sizes(const Subscripts& letters) const {
    Shape shape;
    for (const char letter : letters)
      shape.push_back(tensor.dim(static_cast<int>(axes.find(letter))));
    return shape;
  }

  Tensor ordered(const Subscripts& letters) const {
    std::vector<int> order;
    for (const char letter : letters) order.push_back(static_cast<int>(axes.find(letter)));
    return transpose(tensor, order);
  }

  // Sums over the other axes.
  Factor keeping(const Subscripts& needed) const {
    std::vector<int> summed;
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (!holds(needed, axes[axis])) summed.push_back(axis);
    }
    if (summed.empty()) return *this;
    return {sum(tensor, summed),
            those_of(axes, [&](char letter) { return holds(needed, letter); })};
  }

  Tensor tensor;
  Subscripts axes;
};

Factor contracted(const Factor& a, const Factor& b, const Subscripts& needed) {
  const Subscripts shared = those_of(a.axes, [&](char letter) { return holds(b.axes, letter); });
  const Subscripts stack = those_of(shared, [&](char letter) { return holds(needed, letter); });
  const Subscripts depth = those_of(shared, [&](char letter) { return !holds(needed, letter); });
  Factor result{.axes = stack};
  Shape shape = a.sizes(stack);
  Tensors matrices;
  for (const Factor* side : {&a, &b}) {
    const Subscripts own =
        those_of(side->axes, [&](char letter) { return !holds(shared, letter); });
    matrices.push_back(
        reshape(side->ordered(fmt::format("{}{}{}", stack, own, depth)),
                {count_elements(a.sizes(stack)), -1, count_elements(a.sizes(depth))}));
    result.axes += own;
    for (const int64_t size : side->sizes(own)) shape.push_back(size);
  }
  result.tensor = reshape(stacked_product(matrices[0], matrices[1], {.transpose_b = true}), shape);
  return result;
}

Values einsum(const Call& call) {
  const Equation equation(call);
  std::map<char, int64_t> sizes;
  std::vector<Factor> factors;
  for (const Subscripts& letters : equation.inputs) {
    const Tensor x = call.operand(factors.size());
    for (int axis = 0; axis < x.type().rank(); ++axis) {
      int64_t& size = sizes.try_emplace(letters[axis], 1).first->second;
      if (size > 1 && x.dim(axis) > 1 && size != x.dim(axis))
        fail("axes of the sizes {} and {} share a letter", size, x.dim(axis));
      size = std::max(size, x.dim(axis));
    }
    factors.push_back(Factor::of(is_float(x.dtype()) ? x : cast(x, DType::kI64), letters));
  }
  Shape shape;
  for (const char letter : equation.output) {
    if (!sizes.contains(letter) || std::ranges::count(equation.output, letter) > 1)
      fail("its output has the letter {:?} twice, or no operand has it", letter);
    shape.push_back(sizes[letter]);
  }
  Factor result = factors[0];
  for (size_t next = 1; next < factors.size(); ++next) {
    Subscripts needed = equation.output;
    for (size_t later = next + 1; later < factors.size(); ++later) needed += factors[later].axes;
    const Factor left = result.keeping(needed + factors[next].axes);
    result = contracted(left, factors[next].keeping(needed + left.axes), needed);
  }
  result = result.keeping(equation.output);
  const Subscripts order =
      those_of(equation.output, [&](char letter) { return holds(result.axes, letter); });
  return call.result(reshape(result.ordered(order), shape));
}

bool keeps_letter(const Call& call, size_t input, int axis) {
  const Equation equation(call);
  return holds(equation.output, equation.inputs[input][axis]);
}

}  // namespace

Operators einsum_operators() {
  return {
      {.name = "Einsum", .run = einsum, .learned = operands(0, 1, 2), .keeps_apart = keeps_letter}};
}

}  // namespace tandem::imported
