#include "profiler/recording/kernel_describer.h"

#include <algorithm>
#include <map>

#include "ops/core/op.h"
#include "runtime/backend.h"

namespace tandem::profiler {
namespace {

constexpr size_t kMostLayersInName = 3;
// In the text of a loop program.
constexpr std::string_view kCodedLoad = " codes[";

std::string type_name(const Launch& launch) {
  static const std::map<std::string_view, std::string_view> kTypes{
      {"conv2d", kConvolutionType},
      {"conv2d_statistics", kConvolutionType},
      {"conv2d_grad_input", kInputGradientType},
      {"conv2d_grad_weight", kWeightGradientType},
      {"fused_conv2d", kConvolutionType},
      {kChainOp, kConvolutionType},
      {"fused_conv2d_grads", kBothGradientsType},
      {"fused_conv2d_grad_input", kInputGradientType},
      {"fused_conv2d_grad_weight", kWeightGradientType},
      {"matmul", kProductType},
      {"fused_matmul", kProductType},
      {"attention", "AttentionForward"},
      {"attention_grad", "AttentionBackward"},
      {"row_program", kGeneratedType},
      {"batch_norm", "BatchNormForward"},
      {"batch_norm_grad", "BatchNormBackward"},
      {"max_pool2d", "PoolingForward"},
      {"avg_pool2d", "PoolingForward"},
      {"max_pool2d_grad", "PoolingBackward"},
      {"avg_pool2d_grad", "PoolingBackward"},
      {"sgd_update", "AddUpdate"},
      {"fused", kGeneratedType},
      {"fused_batch", kGeneratedType},
      {"quantize", kQuantizeType},
      {"reserve_pool", kQuantizeType},
      {"swap_out", kSwapType},
      {"swap_in", kSwapType},
      {"swap_wait", kSwapType},
      {"copy", kCopyType},
      {"fit_channels", kCopyType},
      {"all_reduce_start", kCommunicationType},
      {"all_reduce_wait", kCommunicationType}};
  if (const auto known = kTypes.find(launch.op); known != kTypes.end())
    return std::string(known->second);
  if (launch.op == "convert") {
    const TensorType& from = *launch.inputs[0].type;
    const TensorType& to = *launch.outputs[0].type;
    if (from.shape() != to.shape()) return "Broadcast";
    return from.layout() != to.layout() ? std::string(kCopyType) : "TypeCvt";
  }
  if (launch.kind == OpKind::kMap) return "Elemwise";
  return launch.kind == OpKind::kReduce ? "Reduce" : std::string(launch.op);
}

std::vector<Source> sources_of(const Origin& origin) {
  if (!origin.parts) return {{origin.layer, std::string(format_as(origin.phase))}};
  double total = 0;
  for (const OriginPart& part : *origin.parts) total += static_cast<double>(part.bytes);
  std::vector<Source> sources;
  std::map<std::pair<std::string_view, Phase>, size_t> places;
  for (const OriginPart& part : *origin.parts) {
    const auto [place, is_new] = places.try_emplace({part.layer, part.phase}, sources.size());
    if (is_new) sources.push_back({part.layer, std::string(format_as(part.phase)), 0});
    sources[place->second].share += static_cast<double>(part.bytes) / total;
  }
  return sources;
}

std::vector<std::string_view> distinct(auto&& items, auto&& text) {
  std::vector<std::string_view> seen;
  for (const auto& item : items) {
    const std::string_view word = std::invoke(text, item);
    if (!word.empty() && std::ranges::find(seen, word) == seen.end()) seen.push_back(word);
  }
  return seen;
}

std::string name_of(const std::vector<Source>& sources, std::string_view op) {
  const std::vector<std::string_view> layers = distinct(sources, &Source::layer);
  if (layers.empty()) return std::string(op);
  if (layers.size() > kMostLayersInName)
    return fmt::format("{}+{} more", layers[0], layers.size() - 1);
  return fmt::to_string(fmt::join(layers, "+"));
}

}  // namespace

Operand KernelDescriber::operand(const LaunchedOperand& launched, std::string name) {
  return {next_id_++, std::move(name), std::string(dtype_name(launched.type->dtype())),
          launched.type->shape(), launched.type->strides()};
}

KernelRecord KernelDescriber::describe(const Launch& launch) {
  KernelRecord record{.type = type_name(launch),
                      .op = std::string(launch.text),
                      .algorithm = std::string(launch.algorithm),
                      .sources = sources_of(launch.origin),
                      .flops = static_cast<double>(launch.flops),
                      .bytes = static_cast<double>(launch.bytes),
                      .workspace_bytes = launch.workspace_bytes};
  record.name = name_of(record.sources, launch.op);
  if (launch.origin.parts) {
    record.op = fmt::format("{} {}", launch.op,
                            fmt::join(distinct(*launch.origin.parts, &OriginPart::op), ","));
  }
  if (launch.text.find(kCodedLoad) != std::string_view::npos && record.type != kQuantizeType)
    record.op += kUnpackingMark;
  for (const LaunchedOperand& input : launch.inputs) {
    if (!held_.contains(input.data)) {
      held_[input.data] =
          operand(input, launch.device.backend().allocator().label_of(input.data).name);
    }
    // A view has its root's id, and a shape of its own.
    Operand& seen = record.inputs.emplace_back(held_[input.data]);
    seen.shape = input.type->shape();
    seen.strides = input.type->strides();
  }
  record.id = std::to_string(next_id_++);
  for (const LaunchedOperand& output : launch.outputs) {
    const ValueTag& tag = *output.tag;
    const auto number = static_cast<int>(record.outputs.size());
    TensorLabel label = tag.call >= 0 ? result_label(tag.origin, tag.op, tag.output)
                                      : result_label(launch.origin, launch.op, number);
    record.outputs.push_back(held_[output.data] = operand(output, std::move(label.name)));
    record.is_in_place |=
        std::ranges::count(launch.inputs, output.data, &LaunchedOperand::data) > 0;
  }
  return record;
}

}  // namespace tandem::profiler
