#include "graph/saving/estimate.h"

#include "ops/defs/quantize.h"
#include "ops/defs/swap.h"
#include "ops/traffic.h"

namespace tandem {
namespace {

// In a second.
struct Rates {
  double flops;
  double bytes;
  double swapped_bytes;
};

Rates rates_of(Device device) {
  if (is_gpu(device)) return {.flops = 40e12, .bytes = 2e12, .swapped_bytes = 25e9};
  constexpr int kThreadsThatFillMemory = 16;
  return {.flops = 70e9 * cpu_threads(),
          .bytes = 8e9 * std::min(cpu_threads(), kThreadsThatFillMemory),
          .swapped_bytes = 0.6e9};
}

// Of a copy's time, this much shows even where there is work to hide it: early layers make their
// bytes faster than the rest.
constexpr double kExposedShare = 0.4;

int64_t flops_of(const Graph& graph, const Node& node) {
  return node.op.cost(graph.types(node.inputs), graph.types(node.outputs)).flops;
}

}  // namespace

Savings savings_in(const Graph& graph) {
  Savings savings;
  for (const Node& node : graph.nodes) {
    if (const auto* swap = node.op.get_if<Swap>()) {
      if (swap->stage == Swap::Stage::kOut) savings.swapped_bytes += swap->type.bytes();
    } else if (const auto* quantize = node.op.get_if<Quantize>()) {
      for (const Coding& coding : quantize->codings) savings.quantized_values += coding.elements();
    } else if (node.origin.phase == Phase::kRecompute && node.op.get_if<ReservePool>() == nullptr) {
      ++savings.recomputed_kernels;
      savings.recomputed_flops += flops_of(graph, node);
    }
  }
  return savings;
}

double estimated_seconds(const Graph& graph) {
  const Rates rates = rates_of(graph.device);
  double forward = 0;
  double rest = 0;
  for (const Node& node : graph.nodes) {
    if (node.is_view()) continue;
    const int64_t bytes = bytes_moved(node.op, graph.types(node.inputs), graph.types(node.outputs));
    (node.origin.phase == Phase::kForward ? forward : rest) +=
        std::max(static_cast<double>(flops_of(graph, node)) / rates.flops,
                 static_cast<double>(bytes) / rates.bytes);
  }
  const double copies = static_cast<double>(savings_in(graph).swapped_bytes) / rates.swapped_bytes;
  return std::max(forward + kExposedShare * copies, copies) +
         std::max(rest + kExposedShare * copies, copies);
}

}  // namespace tandem
