#include "profiler/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "runtime/layer_names.h"
#include "runtime/types.h"

namespace tandem::profiler {
namespace {

double sum_over(const std::vector<KernelRecord>& kernels, auto&& seconds) {
  return std::transform_reduce(kernels.begin(), kernels.end(), 0.0, std::plus(), seconds);
}

constexpr std::array<std::pair<DType, std::string_view>, 13> kTypeNames{{{DType::kF32, "Float32"},
                                                                         {DType::kBF16, "BFloat16"},
                                                                         {DType::kF16, "Float16"},
                                                                         {DType::kF64, "Float64"},
                                                                         {DType::kBool, "Bool"},
                                                                         {DType::kI8, "Int8"},
                                                                         {DType::kI16, "Int16"},
                                                                         {DType::kI32, "Int32"},
                                                                         {DType::kI64, "Int64"},
                                                                         {DType::kU8, "Uint8"},
                                                                         {DType::kU16, "Uint16"},
                                                                         {DType::kU32, "Uint32"},
                                                                         {DType::kU64, "Uint64"}}};

}  // namespace

std::string_view dtype_name(DType dtype) {
  for (const auto& [known, name] : kTypeNames) {
    if (known == dtype) return name;
  }
  return format_as(dtype);
}

double Operand::elements() const {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
}

double Operand::bytes() const {
  for (const auto& [known, name] : kTypeNames) {
    if (name == dtype) return elements() * static_cast<double>(size_of(known));
  }
  return 0;
}

double Profile::device_seconds() const {
  return sum_over(kernels, [](const KernelRecord& kernel) { return kernel.seconds(); });
}

double Profile::host_seconds() const {
  return sum_over(kernels,
                  [](const KernelRecord& kernel) { return kernel.host.value_or(Span()).seconds; });
}

double Profile::communication_seconds() const {
  return sum_over(kernels, [](const KernelRecord& kernel) {
    return kernel.type == kCommunicationType ? kernel.seconds() : 0;
  });
}

double Profile::idle_seconds() const {
  return tail_seconds + sum_over(kernels, [](const KernelRecord& kernel) { return kernel.idle; });
}

double Profile::step() const {
  return step_seconds.empty() ? device_seconds() : median(step_seconds);
}

std::string Profile::title() const {
  if (!run) return "a profile by MegEngine";
  const std::string place =
      process.tensors_are_on_host ? fmt::format("{} threads", run->threads) : run->hardware;
  if (run->model.empty()) return fmt::format("a program's step, {}", place);
  return fmt::format("{} {}, {} mode, {}, {}{}", run->model, run->workload, run->mode,
                     run->precision, place,
                     run->ranks > 1 ? fmt::format(", {} ranks", run->ranks) : "");
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::string layer_of(const Source& source, int depth) {
  std::string layer = module_path(source.layer);
  if (source.phase == "update") layer = layer.substr(0, layer.rfind('.'));
  for (size_t i = 0; depth > 0 && i < layer.size(); ++i) {
    if (layer[i] == '.' && --depth == 0) layer.resize(i);
  }
  return layer.empty() ? "(no layer)" : layer;
}

}  // namespace tandem::profiler
