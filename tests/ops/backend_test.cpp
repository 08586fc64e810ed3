// Holds every back end and mode against the reference, for each op and its gradients.
#include <cmath>

#include "ops/core/apply.h"
#include "ops/core/tensor_impl.h"
#include "ops/defs/conv.h"
#include "ops/defs/draw.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "ops/defs/trigonometry.h"
#include "ops/kernels/table.h"
#include "runtime/random.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

struct Row {
  std::string name;
  Types inputs;
  std::function<Tensor(TensorSpan)> call;
};
std::ostream& operator<<(std::ostream& out, const Row& row) { return out << row.name; }

Row conv_row(std::string name, Shape x, Shape weight, ConvOptions options, bool has_bias = false) {
  Types inputs{nhwc(std::move(x)), nhwc(weight)};
  if (has_bias) inputs.push_back(f32({weight[0]}));
  return {std::move(name), inputs, [=](TensorSpan in) {
            return conv2d(in[0], in[1], has_bias ? in[2] : Tensor(), options);
          }};
}

std::vector<Row> conv_rows() {
  return {
      conv_row("conv_3x3", {2, 16, 9, 7}, {32, 16, 3, 3}, {.padding = {1, 1, 1, 1}}),
      conv_row("conv_1x1", {3, 24, 5, 5}, {40, 24, 1, 1}, {}),
      conv_row("conv_1x1_strided", {2, 32, 7, 7}, {16, 32, 1, 1}, {.stride = {2, 2}}),
      conv_row("conv_stem", {2, 3, 17, 19}, {16, 3, 7, 7}, {{2, 2}, {3, 3, 3, 3}}),
      conv_row("conv_lopsided", {1, 5, 8, 11}, {7, 5, 2, 3}, {{1, 2}, {0, 2, 1, 0}, {2, 1}}, true),
      conv_row("conv_grouped", {2, 12, 6, 6}, {8, 3, 3, 3}, {.groups = 4}, true),
      conv_row("conv_depthwise", {2, 16, 6, 6}, {16, 1, 3, 3}, {{2, 2}, {1, 1, 1, 1}, {1, 1}, 16}),
      conv_row("conv_one_pixel", {2, 16, 1, 1}, {16, 16, 3, 3}, {.padding = {1, 1, 1, 1}}),
      conv_row("conv_one_channel", {3, 1, 6, 5}, {1, 1, 1, 1}, {}),
      {"conv_transposed",
       {nhwc({2, 16, 4, 5}), nhwc({16, 8, 3, 3})},
       [](TensorSpan in) {
         return conv_transpose2d(in[0], in[1], {{2, 2}, {1, 1, 0, 1}}, {8, 9});
       }},
  };
}

std::vector<Row> function_rows() {
  const Types images{nhwc({3, 19, 7, 6})};
  return {
      {"abs", images, [](TensorSpan in) { return abs(in[0]); }},
      {"floor", images, [](TensorSpan in) { return floor(in[0] * 4) * in[0]; }},
      {"erf", images, [](TensorSpan in) { return erf(in[0] * 4); }},
      {"pow", images, [](TensorSpan in) { return pow(in[0] + 1.5F, in[0]); }},
      {"sin_and_cos", images, [](TensorSpan in) { return sin(in[0] * 64) * cos(in[0]); }},
      {"atan", images, [](TensorSpan in) { return atan(in[0] * 4); }},
      {"sigmoid", images, [](TensorSpan in) { return sigmoid(in[0] * 8); }},
      {"softplus", images, [](TensorSpan in) { return softplus(in[0] * 32); }},
      {"gelu", images, [](TensorSpan in) { return gelu(in[0] * 4); }},
      {"clamp", images, [](TensorSpan in) { return clamp(in[0], -0.25F, 0.5F); }},
      {"softmax",
       {f32({3, 5, 37})},
       [](TensorSpan in) { return softmax(cast(in[0], DType::kF32) * 4, -1); }},
      {"standardize",
       {f32({3, 5, 37})},
       [](TensorSpan in) { return standardize(in[0], {1, 2}, 1e-5F); }},
      {"stacked_product",
       {f32({2, 1, 9, 5}), f32({3, 7, 9})},
       [](TensorSpan in) { return stacked_product(in[0], in[1], {true, true}); }},
  };
}

std::vector<Row> movement_rows() {
  const Types images{nhwc({3, 16, 7, 6})};
  const Types rows_of_both{f32({6, 300}), f32({4, 300})};
  const auto scattering = [](Merge merge) {
    return [=](TensorSpan in) {
      return scatter_rows(in[0], labels({5, 0, 2, 5}, in[0].device()), in[1], merge);
    };
  };
  const auto picking = [](const Shape& shape, int axis) {
    return [=](TensorSpan in) {
      return gather(in[0], reshape(labels({5, 0, -1, 5}, in[0].device()), shape), axis);
    };
  };
  return {
      {"slice", images, [](TensorSpan in) { return slice(in[0], 1, {8, 8}); }},
      {"window", images,
       [](TensorSpan in) {
         return window(in[0], {{2, 3, -1}, {-1, 9, 2}, {-2, 11}, {7, 4, -3}}, 1.5F);
       }},
      {"concat",
       {nhwc({2, 3, 4, 5}), f32({2, 9, 4, 5})},
       [](TensorSpan in) { return concat(Tensors{in[0], in[1], in[0]}, 1); }},
      {"transpose_heads",
       {f32({2, 9, 3, 16})},
       [](TensorSpan in) { return transpose(in[0], {0, 2, 1, 3}); }},
      {"transpose_large",
       {f32({3, 601, 70})},
       [](TensorSpan in) { return transpose(in[0], {2, 0, 1}); }},
      {"transpose_to_images",
       {f32({2, 5, 4, 3})},
       [](TensorSpan in) { return transpose(in[0], {0, 3, 1, 2}); }},
      {"scatter_replace", rows_of_both, scattering(Merge::kReplace)},
      {"scatter_add", rows_of_both, scattering(Merge::kAdd)},
      {"scatter_mul", rows_of_both, scattering(Merge::kMul)},
      {"scatter_min", rows_of_both, scattering(Merge::kMin)},
      {"uniform", images,
       [](TensorSpan in) {
         return in[0] * apply_one(Draw{in[0].type(), std::nullopt, 5},
                                  {reshape(labels({77}, in[0].device()), {})});
       }},
      {"gather_rows", {f32({6, 300})}, picking({2, 2}, 0)},
      {"gather_pixels", images, picking({4}, 2)},
      {"gather_columns", {f32({5, 7})}, picking({4}, 1)},
      {"dropout", images,
       [](TensorSpan in) {
         return in[0] * apply_one(Draw{in[0].type(), 0.3F, 0xfedcba98U},
                                  {reshape(labels({77}, in[0].device()), {})});
       }},
  };
}

std::vector<Row> rows() {
  const Types images{nhwc({3, 19, 7, 6})};
  const Types pair{nhwc({3, 19, 7, 6}), f32({19, 1, 1})};
  const Types norm{nhwc({3, 19, 7, 6}), f32({19}), f32({19})};
  const PoolOptions overlapping{{3, 3}, {2, 2}, {1, 1, 1, 1}};
  const PoolOptions ragged{{2, 3}, {2, 2}, {1, 0, 0, 1}, true, false};
  std::vector<Row> all{
      {"neg", images, [](TensorSpan in) { return -in[0]; }},
      {"add", pair, [](TensorSpan in) { return in[0] + in[1]; }},
      {"sub", pair, [](TensorSpan in) { return in[1] - in[0]; }},
      {"mul", pair, [](TensorSpan in) { return in[0] * in[1]; }},
      {"div", pair, [](TensorSpan in) { return in[0] / (in[1] + 2); }},
      {"maximum", pair, [](TensorSpan in) { return maximum(in[0], in[1]); }},
      {"where", pair, [](TensorSpan in) { return where(greater(in[0], in[1]), in[0], in[1] * 2); }},
      {"exp", images, [](TensorSpan in) { return exp(in[0] * 8); }},
      {"log", images, [](TensorSpan in) { return log(in[0] + 1.5F); }},
      {"sqrt", images, [](TensorSpan in) { return sqrt(in[0] + 1.5F); }},
      {"tanh", images, [](TensorSpan in) { return tanh(in[0] * 4); }},
      {"relu", images, [](TensorSpan in) { return relu(in[0]); }},
      {"mixed_layouts",
       {nhwc({2, 20, 5, 4}), f32({2, 20, 5, 4})},
       [](TensorSpan in) { return in[0] * in[1]; }},
      {"outer_product", {f32({37, 1}), f32({1, 70})}, [](TensorSpan in) { return in[0] * in[1]; }},
      {"long_row", {f32({70001})}, [](TensorSpan in) { return in[0] * in[0]; }},
      {"broadcast",
       {f32({5, 1, 3})},
       [](TensorSpan in) { return broadcast_to(in[0], {2, 5, 4, 3}); }},
      {"to_layout",
       {f32({2, 5, 4, 3})},
       [](TensorSpan in) { return to_layout(in[0], Layout::kChannelsLast); }},
      {"reshape", images, [](TensorSpan in) { return reshape(in[0], {-1, 42}); }},
      {"sum_all", {f32({130, 601})}, [](TensorSpan in) { return sum(in[0] + 1); }},
      {"sum_rows", {f32({3, 40001})}, [](TensorSpan in) { return sum(in[0], {1}); }},
      {"sum_columns", {f32({4001, 17})}, [](TensorSpan in) { return sum(in[0], {0}); }},
      {"sum_wide_columns", {f32({9, 5003})}, [](TensorSpan in) { return sum(in[0], {0}); }},
      {"sum_apart", {f32({4, 5, 6, 21})}, [](TensorSpan in) { return sum(in[0], {0, 2}); }},
      {"sum_around", {f32({4, 5, 6, 21})}, [](TensorSpan in) { return sum(in[0], {1, 3}); }},
      {"mean_pixels", images, [](TensorSpan in) { return mean(in[0], {2, 3}); }},
      {"max_channels", images, [](TensorSpan in) { return max(in[0], {1}, KeepDims::kYes); }},
      {"max_columns", {f32({2003, 33})}, [](TensorSpan in) { return max(in[0], {0}); }},
      {"matmul", {f32({5, 37}), f32({37, 18})}, [](TensorSpan in) { return matmul(in[0], in[1]); }},
      {"matmul_vectors",
       {f32({1, 9}), f32({9, 1})},
       [](TensorSpan in) { return matmul(in[0], in[1]); }},
      {"linear",
       {f32({5, 37}), f32({18, 37}), f32({18})},
       [](TensorSpan in) { return linear(in[0], in[1], in[2]); }},
      {"max_pool", images, [=](TensorSpan in) { return max_pool2d(in[0], overlapping); }},
      {"max_pool_ragged",
       {nhwc({1, 300, 5, 6})},
       [=](TensorSpan in) { return max_pool2d(in[0], ragged); }},
      {"avg_pool", images, [=](TensorSpan in) { return avg_pool2d(in[0], overlapping); }},
      {"avg_pool_ragged", images, [=](TensorSpan in) { return avg_pool2d(in[0], ragged); }},
      {"batch_norm", norm,
       [](TensorSpan in) {
         return batch_norm_training(in[0], cast(in[1], DType::kF32), cast(in[2], DType::kF32))
             .output;
       }},
      {"batch_norm_rows",
       {f32({9, 33}), f32({33})},
       [](TensorSpan in) {
         const Tensor weight = cast(in[1], DType::kF32);
         return batch_norm_training(in[0], weight, weight).output;
       }},
      {"batch_norm_inference", norm,
       [](TensorSpan in) {
         const Tensor a = cast(in[1], DType::kF32);
         const Tensor b = cast(in[2], DType::kF32);
         return batch_norm_inference(in[0], a, b, a * b, a + 2);
       }},
      {"log_softmax", {f32({6, 50})}, [](TensorSpan in) { return log_softmax(in[0] * 5, -1); }},
      {"cross_entropy",
       {f32({3, 21})},
       [](TensorSpan in) {
         return cross_entropy(in[0], labels({20, 0, 7}, in[0].device()), 0.1F);
       }},
  };
  for (const auto more : {conv_rows, function_rows, movement_rows})
    std::ranges::move(more(), std::back_inserter(all));
  return all;
}

// Gives the result, then the gradients of its product with a random tensor.
Function with_gradients(const Row& row) {
  return [&row](TensorSpan in) {
    Tensors sources;
    for (const Tensor& input : in) sources.push_back(trainable(input));
    const Tensor result = row.call(sources);
    Tensors all = grad(sum(result * random_normal(result.type(), 99, 1, result.device())), sources);
    all.insert(all.begin(), result);
    return all;
  };
}

Tensors random_inputs(const Types& types, DType dtype) {
  Tensors inputs;
  for (const TensorType& type : types)
    inputs.push_back(random_uniform(type.with(dtype), inputs.size(), -1, 1));
  return inputs;
}

double tolerance(DType dtype) { return dtype == DType::kF32 ? 1e-5 : 1e-2; }

class BackEnds : public testing::TestWithParam<Row> {};

TEST_P(BackEnds, MatchTheReference) {
  const Function function = with_gradients(GetParam());
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Tensors inputs = random_inputs(GetParam().inputs, dtype);
    const Tensors expected = reference_mode().run(function, inputs);
    for (const RunMode& mode : {eager_mode(), level_mode(2), level_mode(3)}) {
      EXPECT_TRUE(all_close(mode.run(function, inputs), expected, tolerance(dtype)))
          << mode << " " << format_as(dtype);
    }
  }
}

TEST_P(BackEnds, GpuMatchesTheReference) {
  SKIP_WITHOUT_GPU();
  const Function function = with_gradients(GetParam());
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    const Tensors inputs = random_inputs(GetParam().inputs, dtype);
    const Tensors expected = reference_mode().run(function, inputs);
    for (const RunMode& mode : gpu_modes()) {
      EXPECT_TRUE(all_close(mode.run(function, inputs), expected, tolerance(dtype)))
          << mode << " " << format_as(dtype);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, BackEnds, testing::ValuesIn(rows()),
                         testing::PrintToStringParamName());

Tensor run_candidate(const Candidate& candidate, const Problem& problem, const Tensors& inputs) {
  std::vector<const void*> pointers;
  for (const Tensor& input : inputs) pointers.push_back(buffer_of(input)->data());
  // Stale values in the output or the workspace must not matter.
  Tensor output = full(problem.outputs[0], NAN);
  const Tensor workspace = full(f32({candidate.workspace_bytes / 4 + 1}), NAN);
  void* const result = buffer_of(output)->data();
  candidate.make()->run(
      {pointers, {&result, 1}, buffer_of(workspace)->data(), Device().backend().stream()});
  return output;
}

void check_every_candidate(const Row& row) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Graph graph = traced(with_gradients(row), random_inputs(row.inputs, dtype));
    int checked = 0;
    for (const Node& node : graph.nodes) {
      if (!node.op.traits().is_tuned) continue;
      const Problem problem{node.op, graph.types(node.inputs), graph.types(node.outputs)};
      const Tensors inputs = random_inputs(problem.inputs, dtype);
      const Tensors expected = reference_mode().run(
          [&](TensorSpan in) { return apply_op(node.op, {in.begin(), in.end()}); }, inputs);
      KernelTable::global().list(problem, [&](const Candidate& candidate) {
        EXPECT_TRUE(
            all_close({run_candidate(candidate, problem, inputs)}, expected, tolerance(dtype)))
            << problem.text() << " " << candidate.name;
        ++checked;
        return true;
      });
    }
    EXPECT_GE(checked, 3);
  }
}

class ConvolutionCandidates : public testing::TestWithParam<Row> {};

TEST_P(ConvolutionCandidates, AllMatchTheReference) { check_every_candidate(GetParam()); }

TEST(RandomConvolutions, EveryCandidateMatchesTheReference) {
  for (uint64_t seed = 0; seed < random_case_count(25); ++seed) {
    Random random{seed};
    const auto channels = [&] { return std::array{1, 2, 3, 8, 17, 32}[random.below(6)]; };
    const int64_t window = random.below(2) == 0 ? 1 : 3;
    const int64_t stride = 1 + random.below(3) / 2;
    const int64_t pad = random.below(window);
    const Shape x{1 + random.below(3), channels(), window + random.below(9),
                  window + random.below(9)};
    check_every_candidate(conv_row("", x, {channels(), x[1], window, window},
                                   {{stride, stride}, {pad, pad, pad, pad}}));
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, ConvolutionCandidates, testing::ValuesIn(conv_rows()),
                         testing::PrintToStringParamName());

void check_indices_outside_the_table(const RunMode& mode) {
  const Function function = [](TensorSpan in) {
    const Tensor table = trainable(in[0]);
    const Tensor picked = gather(table, in[1], 0);
    return Tensors{picked, grad(sum(picked), {&table, 1})[0]};
  };
  EXPECT_TRUE(
      all_close(mode.run(function, {tensor({2}, {7, 8}), labels({1, 2, -3, -1e30F, 1e30F, -2})}),
                {tensor({6}, {8, NAN, NAN, NAN, NAN, 7}), tensor({2}, {1, 1})}, 0))
      << mode;
}

TEST(Gather, AnIndexOutsideTheTableGivesNanAndNoGradient) {
  for (const RunMode& mode : {reference_mode(), eager_mode()})
    check_indices_outside_the_table(mode);
}

TEST(Gather, GpuGivesNanToo) {
  SKIP_WITHOUT_GPU();
  check_indices_outside_the_table(gpu_modes()[0]);
}

TEST(BackEndThreads, AnyCountGivesTheSameResults) {
  const Function function = [](TensorSpan in) {
    return Tensors{in[0] * 2, sum(in[0], {0, 2, 3}), sum(in[0], {1}), sum(in[0]),
                   max_pool2d(in[0])};
  };
  const Tensors inputs{random_uniform(nhwc({5, 70, 31, 29}), 1, 0, 1)};
  const Tensors expected = reference_mode().run(function, inputs);
  const int before = cpu_threads();
  for (const int threads : {1, 3, 16, 64}) {
    set_cpu_threads(threads);
    for (const RunMode& mode : {eager_mode(), level_mode(3)}) {
      EXPECT_TRUE(all_close(mode.run(function, inputs), expected, 1e-6)) << mode << " " << threads;
    }
  }
  set_cpu_threads(before);
}

}  // namespace
}  // namespace tandem
