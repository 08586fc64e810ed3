#include <algorithm>
#include <set>

#include "ops/cpu/kernels.h"
#include "ops/cpu/onednn.h"
#include "ops/defs/conv.h"

namespace tandem {
namespace {

using dnnl::memory;
using onednn::input;
using onednn::output;
using Direction = ConvGeometry::Direction;
using Tag = memory::format_tag;

// Grouped weights have an axis of their own for the groups.
memory::desc weight_desc(const ConvGeometry& conv, DType dtype, bool as_stored) {
  memory::dims dims = conv.weight.shape();
  const int64_t groups = conv.options.groups;
  if (groups > 1) {
    dims[0] /= groups;
    dims.insert(dims.begin(), groups);
  }
  const Tag stored = groups > 1 ? Tag::gohwi : Tag::ohwi;
  return {dims, onednn::data_type(dtype), as_stored ? stored : Tag::any};
}

memory::desc image_desc(const TensorType& type, DType dtype, Tag tag) {
  return {type.shape(), onednn::data_type(dtype), tag};
}

// Empty if oneDNN has nothing for these layouts. The gradients need the forward descriptor as a
// hint, and `next_impl` reads it again, so the caller keeps it alive.
dnnl::primitive_desc first_implementation(const ConvGeometry& conv, Tag input_tag, Tag output_tag,
                                          dnnl::convolution_forward::primitive_desc& hint) {
  const DType dtype = onednn::compute_type(conv.input.dtype());
  const memory::desc x = image_desc(conv.input, dtype, input_tag);
  const memory::desc y = image_desc(conv.output, dtype, output_tag);
  const memory::desc weight = weight_desc(conv, dtype, /*as_stored=*/false);
  const memory::desc bias =
      conv.bias ? onednn::describe({onednn::compute_type(*conv.bias), {conv.weight.dim(0)}})
                : memory::desc();
  const auto& [stride, padding, dilation, groups] = conv.options;
  const memory::dims strides{stride[0], stride[1]};
  // oneDNN counts the gaps between taps.
  const memory::dims gaps{dilation[0] - 1, dilation[1] - 1};
  const memory::dims before{padding[0], padding[1]};
  const memory::dims after{padding[2], padding[3]};
  const dnnl::primitive_attr attributes = onednn::attributes();
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;

  hint = dnnl::convolution_forward::primitive_desc(
      onednn::engine(), dnnl::prop_kind::forward_training, kDirect, x, weight, bias, y, strides,
      gaps, before, after, attributes, /*allow_empty=*/true);
  if (conv.direction == Direction::kForward || !hint) return hint;
  if (conv.direction == Direction::kGradInput) {
    return dnnl::convolution_backward_data::primitive_desc(onednn::engine(), kDirect, x, weight, y,
                                                           strides, gaps, before, after, hint,
                                                           attributes, /*allow_empty=*/true);
  }
  return dnnl::convolution_backward_weights::primitive_desc(onednn::engine(), kDirect, x, weight, y,
                                                            strides, gaps, before, after, hint,
                                                            attributes, /*allow_empty=*/true);
}

std::vector<onednn::Binding> bindings(const ConvGeometry& conv) {
  const DType dtype = conv.input.dtype();
  const memory::desc x = image_desc(conv.input, dtype, Tag::nhwc);
  const memory::desc y = image_desc(conv.output, dtype, Tag::nhwc);
  const memory::desc weight = weight_desc(conv, dtype, /*as_stored=*/true);
  if (conv.direction == Direction::kGradInput) {
    return {input(DNNL_ARG_DIFF_DST, 0, y), input(DNNL_ARG_WEIGHTS, 1, weight),
            output(DNNL_ARG_DIFF_SRC, 0, x)};
  }
  if (conv.direction == Direction::kGradWeight) {
    return {input(DNNL_ARG_DIFF_DST, 0, y), input(DNNL_ARG_SRC, 1, x),
            output(DNNL_ARG_DIFF_WEIGHTS, 0, weight)};
  }
  std::vector all{input(DNNL_ARG_SRC, 0, x), input(DNNL_ARG_WEIGHTS, 1, weight),
                  output(DNNL_ARG_DST, 0, y)};
  if (conv.bias) {
    all.push_back(input(DNNL_ARG_BIAS, 2, onednn::describe({*conv.bias, {conv.weight.dim(0)}})));
  }
  return all;
}

// `next_impl` changes a descriptor in place, so each candidate gets a clone.
dnnl::primitive_desc clone(const dnnl::primitive_desc& original) {
  dnnl_primitive_desc_t copy = nullptr;
  dnnl::error::wrap_c_api(dnnl_primitive_desc_clone(&copy, original.get()), "cannot clone");
  dnnl::primitive_desc result;
  result.reset(copy);
  return result;
}

// The instruction set that ends a name such as "brg_conv_fwd:avx512_core".
bool is_narrow(std::string_view name) {
  return name.ends_with(":avx2") || name.ends_with(":avx") || name.ends_with(":sse41");
}

// In oneDNN 3.13 this kernel gives wrong sums over an odd number of channels-last channels.
bool is_faulty(std::string_view name, const ConvGeometry& conv) {
  const int64_t filters = conv.weight.dim(0) / conv.options.groups;
  return name.starts_with("jit_bf16_1x1") && (conv.weight.dim(1) % 2 != 0 || filters % 2 != 0);
}

// On a large, dense convolution, unrolling the windows for a matrix product never wins, and timing
// it would be a sixth of the search.
bool is_slow_to_time(std::string_view name, const ConvGeometry& conv) {
  constexpr int64_t kLargeFlops = 500'000'000;
  return name.find("gemm:") != std::string::npos && conv.options.groups == 1 &&
         conv_cost(conv.weight, conv.output).flops > kLargeFlops;
}

void list_channels_last(const Problem& problem, const Offer& offer) {
  const ConvGeometry conv(problem.op, problem.inputs);
  dnnl::convolution_forward::primitive_desc hint;
  dnnl::primitive_desc walker = first_implementation(conv, Tag::nhwc, Tag::nhwc, hint);
  if (!walker) return;
  std::set<std::string> names;
  bool has_wide_vectors = false;
  do {
    const std::string name = walker.impl_info_str();
    // Plain loops are a last resort, and narrower vectors than the best only waste tuning time.
    if (!names.empty() && onednn::is_reference(walker)) return;
    if (is_faulty(name, conv) || (!names.empty() && is_slow_to_time(name, conv))) continue;
    if ((has_wide_vectors && is_narrow(name)) || !names.insert(name).second) continue;
    has_wide_vectors = has_wide_vectors || name.find("avx512") != std::string::npos;
    if (!offer(onednn::candidate(clone(walker), bindings(conv), problem.threads))) return;
  } while (walker.next_impl());
}

// Blocked kernels can win even after the copies to their layout and back.
void list_blocked(const Problem& problem, const Offer& offer) {
  const ConvGeometry conv(problem.op, problem.inputs);
  for (const auto& [lanes, tag] : {std::pair(16, Tag::nChw16c), std::pair(8, Tag::nChw8c)}) {
    // The kernels for a first layer read its few channels as planes.
    const Tag input_tag = conv.input.dim(1) < lanes / 2 ? Tag::nchw : tag;
    dnnl::convolution_forward::primitive_desc hint;
    const dnnl::primitive_desc primitive = first_implementation(conv, input_tag, tag, hint);
    if (!primitive || onednn::is_reference(primitive)) continue;
    offer(onednn::candidate(primitive, bindings(conv), problem.threads));
    return;
  }
}

// A 1x1 convolution with no stride is a matrix product, with a row for each pixel.
void list_matrix_product(const Problem& problem, const Offer& offer) {
  const ConvGeometry conv(problem.op, problem.inputs);
  const int64_t filters = conv.weight.dim(0);
  const int64_t channels = conv.input.dim(1);
  if (conv.weight.elements() != filters * channels || conv.weight.dim(1) != channels ||
      conv.options.stride != Size2d{1, 1} || conv.options.padding != Padding2d{} || conv.bias) {
    return;
  }
  const int64_t pixels = conv.input.elements() / channels;
  const DType dtype = conv.input.dtype();
  using onednn::Matrix;
  const auto offer_product = [&](Matrix a, Matrix b) {
    offer(onednn::matrix_product(a, b, dtype, problem.threads));
  };
  if (conv.direction == Direction::kForward) {
    offer_product({pixels, channels}, {channels, filters, /*transposed=*/true});
  } else if (conv.direction == Direction::kGradInput) {
    offer_product({pixels, filters}, {filters, channels});
  } else {
    offer_product({filters, pixels, /*transposed=*/true}, {pixels, channels});
  }
}

}  // namespace

void add_onednn_convolutions(KernelTable& table) {
  const auto serves = is_one_of<Conv, ConvGradInput, ConvGradWeight>;
  table.add(onednn::family("nhwc", serves, list_channels_last));
  table.add(onednn::family("blocked", serves, list_blocked));
  table.add(onednn::family("matmul", serves, list_matrix_product));
}

}  // namespace tandem
