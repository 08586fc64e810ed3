#include "graph/split/split.h"

#include <map>

#include "graph/ir/rewriter.h"
#include "graph/split/shares.h"
#include "ops/core/apply.h"
#include "ops/defs/matmul.h"
#include "ops/kernels/table.h"

namespace tandem {
namespace {

using Direction = ConvGeometry::Direction;

// Units that need the same part of an operand share one copy of it.
class Cuts {
 public:
  explicit Cuts(Tensor whole) : whole_(std::move(whole)) {}

  const Tensor& operator()(const std::vector<AxisRun>& runs) {
    Tensor& cut = cuts_[runs];
    if (!cut.defined()) cut = window(whole_, runs);
    return cut;
  }

 private:
  Tensor whole_;
  std::map<std::vector<AxisRun>, Tensor> cuts_;
};

// Results that are added up where they have the same place, and laid side by side elsewhere. Pieces
// that would overlap must be in different layers.
class Mosaic {
 public:
  void add(const Tensor& piece, const std::vector<AxisRun>& runs, int64_t layer = 0) {
    Shape corner;
    for (const AxisRun& run : runs) corner.push_back(run.start);
    add_to(layers_[layer][corner], piece);
  }

  Tensor finish(const TensorType& type) const {
    Tensor total;
    for (const auto& [number, layer] : layers_) {
      std::vector<Piece> pieces;
      for (const auto& [corner, tensor] : layer) pieces.push_back({tensor, corner});
      add_to(total, assemble(pieces, type.shape()));
    }
    return to_layout(total, type.layout());
  }

 private:
  static void add_to(Tensor& total, const Tensor& term) {
    total = total.defined() ? total + term : term;
  }

  std::map<int64_t, std::map<Shape, Tensor>> layers_;
};

TensorType cut_type(const TensorType& whole, const std::vector<AxisRun>& runs) {
  Shape shape;
  for (const AxisRun& run : runs) shape.push_back(run.size);
  return {whole.dtype(), shape, Layout::kChannelsLast};
}

Tensor split_convolution(const ConvGeometry& conv, const Tensors& in, const UnitGrid& grid,
                         SplitLoad& load) {
  const ConvShares shares(conv, grid);
  const AxisRun batch{0, conv.input.dim(0)};
  const int64_t element_bytes = size_of(conv.input.dtype());
  std::vector<Cuts> operands(in.begin(), in.end());
  const auto image = [&](int operand, const std::vector<AxisRun>& runs) {
    return to_layout(operands[operand](runs), Layout::kChannelsLast);
  };
  Mosaic result;
  const auto compute = [&](int64_t c, int64_t h, int64_t w) {
    const FilterShare& share = shares.filters[c];
    const SideShare& rows = shares.sides[0][h];
    const SideShare& columns = shares.sides[1][w];
    const std::vector x{batch, share.channels, rows.inputs, columns.inputs};
    const std::vector y{batch, share.filters, rows.outputs, columns.outputs};
    std::vector weight = whole_runs(conv.weight.shape());
    weight[0] = share.filters;
    // The padding is in the cut, so that most units run the same kernel.
    const ConvOptions options{conv.options.stride, {}, conv.options.dilation, share.groups};

    if (conv.direction == Direction::kForward) {
      Tensors inputs{image(0, x), image(1, weight)};
      if (conv.bias) inputs.push_back(operands[2]({share.filters}));
      result.add(apply_one(Conv{options}, std::move(inputs)), y);
    } else if (conv.direction == Direction::kGradInput) {
      result.add(apply_one(ConvGradInput{options, cut_type(conv.input, x)},
                           {image(0, y), image(1, weight)}),
                 x, h % shares.periods[0] * shares.periods[1] + w % shares.periods[1]);
    } else {
      result.add(apply_one(ConvGradWeight{options, cut_type(conv.weight, weight)},
                           {image(0, y), image(1, x)}),
                 weight);
    }

    const TensorType filters = cut_type(conv.weight, weight);
    const TensorType output = cut_type(conv.output, y);
    const int64_t inputs =
        batch.size * share.channels.size * rows.real_inputs * columns.real_inputs;
    SplitLoad::Unit& unit = load.units[(c * grid.rows + h) * grid.columns + w];
    unit.flops += conv_cost(filters, output).flops;
    unit.bytes += filters.bytes() + output.bytes() +
                  (inputs + (conv.bias ? filters.dim(0) : 0)) * element_bytes;
  };
  for (int64_t h = 0; h < shares.sides[0].size(); ++h) {
    for (int64_t w = 0; w < shares.sides[1].size(); ++w) {
      for (int64_t c = 0; c < shares.filters.size(); ++c) compute(c, h, w);
    }
  }
  load.image_bytes += conv.input.bytes();
  load.halo_bytes += shares.halo_pixels * batch.size * conv.input.dim(1) * element_bytes;
  if (conv.direction == Direction::kForward) return result.finish(conv.output);
  return result.finish(conv.direction == Direction::kGradInput ? conv.input : conv.weight);
}

Tensor split_product(const MatMul& op, const Tensors& in, const TensorType& output,
                     const UnitGrid& grid, SplitLoad& load) {
  const int row_axis = output.rank() - 2;
  const int64_t row_units = grid.rows * grid.columns;
  const std::vector<AxisRun> rows = even_runs(output.dim(row_axis), row_units);
  const std::vector<AxisRun> columns = even_runs(output.dim(row_axis + 1), grid.channels);
  std::vector<Cuts> operands(in.begin(), in.end());
  const auto factor = [&](int operand, bool is_last_axis, const AxisRun& run) {
    std::vector<AxisRun> runs = whole_runs(in[operand].shape());
    runs[row_axis + (is_last_axis ? 1 : 0)] = run;
    return operands[operand](runs);
  };
  Mosaic result;
  for (size_t r = 0; r < rows.size(); ++r) {
    for (size_t c = 0; c < columns.size(); ++c) {
      const Tensors factors{factor(0, op.transpose_a, rows[r]),
                            factor(1, !op.transpose_b, columns[c])};
      const Tensor piece = apply_one(op, factors);
      std::vector<AxisRun> place = whole_runs(output.shape());
      place[row_axis] = rows[r];
      place[row_axis + 1] = columns[c];
      result.add(piece, place);

      SplitLoad::Unit& unit = load.units[c * row_units + r];
      unit.flops += op.cost(types_of(factors), {&piece.type(), 1}).flops;
      unit.bytes += factors[0].type().bytes() + factors[1].type().bytes() + piece.type().bytes();
    }
  }
  return result.finish(output);
}

}  // namespace

Graph split_over_units(const Graph& graph, const UnitGrid& grid, SplitLoad& load) {
  load = {.units = std::vector<SplitLoad::Unit>(grid.units())};
  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    if (!is_one_of<Conv, ConvGradInput, ConvGradWeight, MatMul>(node.op)) {
      out.copy(node);
      continue;
    }
    throw_if_interrupted();
    ++load.ops;
    Tensors in;
    for (const ValueId input : node.inputs) in.push_back(out.tensor(out[input]));
    out.rebuild(node, [&] {
      const auto* product = node.op.get_if<MatMul>();
      return Tensors{product != nullptr
                         ? split_product(*product, in, graph.type(node.outputs[0]), grid, load)
                         : split_convolution({node.op, types_of(in)}, in, grid, load)};
    });
  }
  return std::move(out).finish();
}

}  // namespace tandem
