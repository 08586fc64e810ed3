#pragma once

// What a profile holds, whether it was just recorded or read from a file. Times are in seconds.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "profiler/machine_limits.h"
#include "runtime/tensor_label.h"
#include "tandem/types.h"

namespace tandem::profiler {

// In MegEngine's spelling, such as "Float32".
std::string_view dtype_name(DType dtype);

struct Operand {
  double elements() const;
  // Zero if its type is unknown.
  double bytes() const;

  // The same for a kernel's output and the inputs that read it.
  int64_t id = 0;
  std::string name;
  std::string dtype;
  Shape shape;
  Shape strides;
};

// A layer that a kernel works for.
struct Source {
  std::string layer;
  std::string phase;
  // Of the kernel's time: the layers share it by the bytes that their ops would move unfused.
  double share = 1;
};

struct Span {
  double seconds = 0;
  // The part of it before the kernel itself starts.
  double lead = 0;
};

// Means over some steps in a row. A run has up to ten such stretches, which show its noise.
struct Stretch {
  double seconds = 0;
  double idle = 0;
};

// The types that the analysis treats apart.
inline constexpr std::string_view kConvolutionType = "ConvolutionForward";
inline constexpr std::string_view kInputGradientType = "ConvolutionBackwardData";
inline constexpr std::string_view kWeightGradientType = "ConvolutionBackwardFilter";
inline constexpr std::string_view kBothGradientsType = "ConvolutionBackward";
// A chain's algorithm is those of its links, with this between them.
inline constexpr std::string_view kChainOp = "fused_conv2d_chain";
inline constexpr char kLinkMark = '+';
inline constexpr std::string_view kProductType = "MatrixMul";
inline constexpr std::string_view kGeneratedType = "JITExecutor";
inline constexpr std::string_view kCopyType = "Copy";
inline constexpr std::string_view kCommunicationType = "CollectiveComm";
inline constexpr std::string_view kQuantizeType = "Quantize";
inline constexpr std::string_view kSwapType = "Swap";
// Ends the `op` of a kernel that reads quantised values.
inline constexpr std::string_view kUnpackingMark = " +unpack";

// Starts the algorithm of a convolution that can take in loops.
inline constexpr std::string_view kFusedMark = "fused:";

// Its times are medians over the steps.
struct KernelRecord {
  std::string id;
  std::string name;
  // In MegEngine's vocabulary, such as "ConvolutionForward".
  std::string type;
  // Tandem's op with its attributes, or the ops that were fused.
  std::string op;
  std::string algorithm;
  // Never empty.
  std::vector<Source> sources;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  // MegEngine does not count them for every operator.
  std::optional<double> flops;
  // In plus out.
  double bytes = 0;
  int64_t workspace_bytes = 0;
  bool is_in_place = false;

  std::optional<Span> device;
  std::optional<Span> host;
  // On the device, over the steps.
  double fastest = 0;
  double slowest = 0;
  // Since the kernel before it ended.
  double idle = 0;
  // The part of the device's time that converts operands to and from the kernel's own layouts.
  double layout_copy = 0;
  // The part of it that a fused convolution spends in the loops that it took in.
  double loops = 0;
  // Empty unless the profile has stretches.
  std::vector<Stretch> stretches;

  double seconds() const { return device ? device->seconds : 0; }
  bool is_convolution() const { return type.starts_with("Conv"); }
  bool is_fused_convolution() const { return algorithm.starts_with(kFusedMark); }
};

// What ran, and where.
struct RunFacts {
  std::string model;
  std::string mode;
  // Such as "training, batch 8, 224x224".
  std::string workload;
  std::string device;
  std::string hardware;
  int threads = 0;
  int ranks = 1;
  std::string precision;
  // Spent once, before the first step.
  double tune_seconds = 0;
  double compile_seconds = 0;
  std::string caches;

  // A program's own profile starts after its compiles, and so has no `caches`.
  bool has_startup() const { return !caches.empty(); }
};

// The process, as the step whose tensors were recorded ended.
struct ProcessMemory {
  bool tensors_are_on_host = true;
  // What the allocator had taken from the device, and how much of that was resident on the host.
  int64_t reserved_bytes = 0;
  int64_t reserved_resident_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t resident_bytes = 0;
  int64_t resident_file_bytes = 0;
  int64_t peak_resident_bytes = 0;
};

struct Profile {
  // In the order in which they ran.
  std::vector<KernelRecord> kernels;

  // MegEngine's files have none of the rest.
  std::optional<RunFacts> run;
  std::optional<MachineLimits> limits;
  // For each recorded step, the wait for data included.
  std::vector<double> step_seconds;
  // For the steps of the same run that were not recorded.
  std::vector<double> unrecorded_step_seconds;
  // Medians: before the first kernel could start, and after the last one.
  double input_seconds = 0;
  double tail_seconds = 0;
  // Those two for each stretch: the wait for data as `seconds`, and the tail as `idle`.
  std::vector<Stretch> stretches;
  // The part of the communication's kernels that waits for a slower rank.
  double slow_rank_seconds = 0;
  std::vector<TensorLife> tensors;
  ProcessMemory process;

  double device_seconds() const;
  double host_seconds() const;
  double communication_seconds() const;
  // Between the kernels, and after the last.
  double idle_seconds() const;
  // The median, or else the kernels' sum.
  double step() const;
  // Such as "resnet50 training, batch 8, 224x224, jit mode, fp32, 2 threads".
  std::string title() const;
};

// Of throughput.
inline std::string_view rate_unit(bool counts_images) {
  return counts_images ? "img/s" : "samples/s";
}

// Zero if there are no values.
double median(std::vector<double> values);

// The layer under which a source is grouped: an update goes with its weight's layer, and a `depth`
// above 0 keeps that many parts of the name.
std::string layer_of(const Source& source, int depth = 0);

}  // namespace tandem::profiler
