#include "ops/cuda/toolkit/cudnn_operations.h"
#include "ops/cuda/toolkit/families.h"
#include "ops/defs/norm_conv.h"

namespace tandem::cuda {
namespace {

// The three directions have the same attributes under different numbers.
struct ConvAttributes {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name alpha, beta, convolution, input, weight, output;
};

constexpr ConvAttributes kForward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                  CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y};
constexpr ConvAttributes kGradInput{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY};
constexpr ConvAttributes kGradWeight{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY};

// cuDNN counts the groups from the channels of the input and the weight.
Descriptor convolution(const ConvAttributes& names, const ConvOptions& options,
                       const Descriptor& input, const Descriptor& weight,
                       const Descriptor& output) {
  const auto& [top, left, bottom, right] = options.padding;
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set_integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
      .set_integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {top, left})
      .set_integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {bottom, right})
      .set_integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, {options.dilation[0], options.dilation[1]})
      .set_integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {options.stride[0], options.stride[1]})
      .finalize();
  return Descriptor(names.operation)
      .set(names.convolution, window)
      .set(names.input, input)
      .set(names.weight, weight)
      .set(names.output, output)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
}

CudnnGraph describe_conv(const Problem& problem) {
  const ConvGeometry conv(problem.op, problem.inputs);
  CudnnGraph graph;
  const CudnnTensor first = graph.image_input(0, problem.inputs[0]);
  const CudnnTensor second = graph.image_input(1, problem.inputs[1]);
  const CudnnTensor result = graph.image_output(0, problem.outputs[0]);
  if (conv.direction == ConvGeometry::Direction::kGradInput) {
    graph.add(convolution(kGradInput, conv.options, result, second, first));
  } else if (conv.direction == ConvGeometry::Direction::kGradWeight) {
    graph.add(convolution(kGradWeight, conv.options, second, result, first));
  } else if (conv.bias) {
    const CudnnTensor unbiased = graph.intermediate(result.axes);
    graph.add(convolution(kForward, conv.options, first, second, unbiased));
    const TensorType bias(conv.input.dtype(), {1, conv.output.dim(1), 1, 1});
    pointwise(graph, CUDNN_POINTWISE_ADD, {unbiased, graph.image_input(2, bias)}, result);
  } else {
    graph.add(convolution(kForward, conv.options, first, second, result));
  }
  return graph;
}

// Gives the result, and each channel's sum and sum of squares.
void add_conv_with_sums(CudnnGraph& graph, const Problem& problem, const ConvStatistics& op,
                        const CudnnTensor& image) {
  const CudnnTensor weight = graph.image_input(1, problem.inputs[1]);
  const CudnnTensor result = graph.image_output(0, problem.outputs[0]);
  graph.add(convolution(kForward, op.conv.options, image, weight, result));
  graph.add(
      Descriptor(CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_TYPE_GENSTATS_MODE,
               CUDNN_GENSTATS_SUM_SQSUM)
          .set(CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_OPERATION_GENSTATS_XDESC, result)
          .set(CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, graph.image_output(1, problem.outputs[1]))
          .set(CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC, graph.image_output(2, problem.outputs[2])));
}

CudnnGraph describe_conv_with_sums(const Problem& problem) {
  CudnnGraph graph;
  add_conv_with_sums(graph, problem, problem.op.get<ConvStatistics>(),
                     graph.image_input(0, problem.inputs[0]));
  return graph;
}

// relu(x * scale + shift), where the terms are the last two inputs.
CudnnTensor rectified(CudnnGraph& graph, const Problem& problem, int x) {
  const auto input = [&](int number) { return graph.image_input(number, problem.inputs[number]); };
  const CudnnTensor scaled = pointwise(graph, CUDNN_POINTWISE_MUL, {input(x), input(2)});
  const CudnnTensor shifted = pointwise(graph, CUDNN_POINTWISE_ADD, {scaled, input(3)});
  return pointwise(graph, CUDNN_POINTWISE_RELU_FWD, {shifted},
                   graph.intermediate(shifted.axes, problem.inputs[x].dtype()));
}

CudnnGraph describe_norm_conv(const Problem& problem) {
  CudnnGraph graph;
  add_conv_with_sums(graph, problem, problem.op.get<NormConv>().plain,
                     rectified(graph, problem, 0));
  return graph;
}

CudnnGraph describe_norm_conv_grad_weight(const Problem& problem) {
  CudnnGraph graph;
  const CudnnTensor image = rectified(graph, problem, 1);
  const CudnnTensor dy = graph.image_input(0, problem.inputs[0]);
  graph.add(convolution(kGradWeight, problem.op.get<NormConvGradWeight>().plain.options, image,
                        graph.image_output(0, problem.outputs[0]), dy));
  return graph;
}

CudnnGraph describe_norm_conv_grad_input(const Problem& problem) {
  using enum NormConvGradInput::Operand;
  CudnnGraph graph;
  std::vector<CudnnTensor> in;
  for (const TensorType& type : problem.inputs)
    in.push_back(graph.image_input(static_cast<int>(in.size()), type));
  const CudnnTensor unmasked = graph.intermediate(in[kX].axes);
  graph.add(convolution(kGradInput, problem.op.get<NormConvGradInput>().plain.options, unmasked,
                        in[kWeight], in[kGradient]));
  CudnnTensor normed = plus_negated(graph, in[kX], in[kMean]);
  normed = pointwise(graph, CUDNN_POINTWISE_MUL, {normed, in[kUnit]});
  normed = pointwise(graph, CUDNN_POINTWISE_MUL, {normed, in[kScale]});
  normed = pointwise(graph, CUDNN_POINTWISE_ADD, {normed, in[kBias]});
  const CudnnTensor masked =
      relu_gradient(graph, unmasked, normed, graph.image_output(0, problem.outputs[0]));

  Descriptor sums(CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC, in[kX])
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC, in[kMean])
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC, in[kUnit])
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC, in[kScale])
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC, masked)
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC,
           graph.image_output(1, problem.outputs[1]))
      .set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC,
           graph.image_output(2, problem.outputs[2]));
  // The engines insist on giving the terms of x's gradient too, which its loop works out itself.
  for (const Descriptor::Name term : {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC,
                                      CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC,
                                      CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS})
    sums.set(term, graph.scratch(in[kMean].axes));
  graph.add(sums);
  return graph;
}

}  // namespace

void add_cudnn_convolutions(KernelTable& table) {
  table.add(cudnn_family(is_one_of<ConvStatistics>, describe_conv_with_sums));
  table.add(cudnn_family(is_one_of<NormConv>, describe_norm_conv));
  table.add(cudnn_family(is_one_of<NormConvGradWeight>, describe_norm_conv_grad_weight));
  table.add(cudnn_family(is_one_of<NormConvGradInput>, describe_norm_conv_grad_input));
  table.add(cudnn_family(is_one_of<Conv, ConvGradInput, ConvGradWeight>, describe_conv));
}

}  // namespace tandem::cuda
