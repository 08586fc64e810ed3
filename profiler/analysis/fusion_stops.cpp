// The reasons restate, on the kernels that ran, the rules of fusion_groups.cpp and
// fuse_convolutions.cpp in graph/fusion.

#include "profiler/analysis/fusion_stops.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

namespace tandem::profiler {
namespace {

constexpr size_t kNoKernel = std::numeric_limits<size_t>::max();

const StopReason kSaved{"saved",
                        "the backward pass reads it; --memory recompute makes it again instead"};
const StopReason kOff{"fusion is off", "this mode fuses nothing: use --mode jit"};
const StopReason kReduction{
    "reduction",
    "the reader needs a sum, such as a norm's statistics, that is whole only after a pass"};
const StopReason kWeightGradient{
    "weight gradient",
    "it is a sum over the batch, so its update cannot start inside the convolution"};
const StopReason kLayout{
    "layout", "a change of layout stays alone, or its whole loop would lose its vectors"};
const StopReason kLater{
    "later input",
    "the reader also needs the result of a kernel in between, as a residual sum does"};
const StopReason kConvolutions{"two convolutions", "a kernel holds one convolution"};
const StopReason kEpilogue{
    "epilogue",
    "a convolution takes in one loop after it, and only one over its own pixels and channels"};
const StopReason kPrologue{
    "prologue", "other loops read it too, or making it again in each convolution would cost more"};
const StopReason kShapes{"other shapes", "the two loops run over different shapes"};
const StopReason kFull{"full loop",
                       "one loop has a limit of ops and operands, and reduces one set of axes"};

bool is_loop(const KernelRecord& kernel) {
  static const std::set<std::string_view> kTypes{
      kGeneratedType, "Elemwise",  "Reduce",           "TypeCvt",
      "Broadcast",    "AddUpdate", "BatchNormForward", "BatchNormBackward"};
  return kTypes.contains(kernel.type);
}

bool takes_in_loops(const KernelRecord& kernel) {
  return is_loop(kernel) || kernel.is_fused_convolution();
}

bool is_forward(const KernelRecord& kernel) { return kernel.sources[0].phase == "forward"; }

StopReason apart(const KernelRecord& kernel) {
  if (!kernel.is_convolution()) return {kernel.type, "this kind of kernel takes in no loops"};
  return {"library convolution",
          "only Tandem's own take in loops, in jit mode on a CPU; --algorithm pins those"};
}

// The operand that a loop runs over.
const Operand* largest_of(const KernelRecord& kernel) {
  const Operand* largest = nullptr;
  for (const std::vector<Operand>* operands : {&kernel.outputs, &kernel.inputs}) {
    for (const Operand& operand : *operands) {
      if (largest == nullptr || operand.elements() > largest->elements()) largest = &operand;
    }
    if (kernel.is_convolution()) break;
  }
  return largest;
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

class StopFinder {
 public:
  explicit StopFinder(const Profile& profile)
      : kernels_(profile.kernels),
        is_off_(std::ranges::count(kernels_, kGeneratedType, &KernelRecord::type) == 0) {
    for (size_t number = 0; number < kernels_.size(); ++number) follow(number);
  }

  std::vector<FusionStop> all() const {
    std::vector<FusionStop> stops;
    for (const KernelRecord& writer : kernels_) {
      for (const Operand& output : writer.outputs) {
        const Flow& flow = flows_.at(output.id);
        const size_t first = stops.size();
        for (const auto& [reader, bytes] : flow.reads) {
          stops.push_back({&output, &writer, &kernels_[reader], reason_for(flow, reader), bytes});
        }
        const auto own = std::span(stops).subspan(first);
        const auto saving = std::ranges::find(
            own, kSaved.name, [](const FusionStop& stop) { return stop.reason.name; });
        if (!own.empty()) (saving != own.end() ? *saving : own.front()).bytes += output.bytes();
      }
    }
    return stops;
  }

 private:
  // A tensor that a kernel of the step writes.
  struct Flow {
    size_t writer;
    // The last kernel from whose reduction it comes, through tensors no larger than that result.
    size_t reducer;
    // The bytes that each reader takes.
    std::map<size_t, double> reads;
  };

  const Flow* flow_of(const Operand& operand) const {
    const auto found = flows_.find(operand.id);
    return found != flows_.end() ? &found->second : nullptr;
  }

  void follow(size_t number) {
    const KernelRecord& kernel = kernels_[number];
    for (const Operand& input : kernel.inputs) {
      if (flow_of(input) != nullptr) flows_.at(input.id).reads[number] = input.bytes();
    }
    for (const Operand& output : kernel.outputs)
      flows_[output.id] = {number, reducer_of(number, output)};
  }

  size_t reducer_of(size_t number, const Operand& output) const {
    const KernelRecord& kernel = kernels_[number];
    if (!takes_in_loops(kernel)) return kNoKernel;
    // A mask of bits is smaller too.
    if (output.elements() < largest_of(kernel)->elements() &&
        output.dtype != dtype_name(DType::kU8) &&
        (is_loop(kernel) || squeezed(output.shape).size() <= 1)) {
      return number;
    }
    size_t latest = kNoKernel;
    for (const Operand& input : kernel.inputs) {
      const Flow* flow = flow_of(input);
      if (flow == nullptr || flow->reducer == kNoKernel || output.elements() > input.elements())
        continue;
      latest = latest == kNoKernel ? flow->reducer : std::max(latest, flow->reducer);
    }
    return latest;
  }

  bool has_input(size_t reader, auto&& holds) const {
    return std::ranges::any_of(kernels_[reader].inputs, [&](const Operand& input) {
      const Flow* flow = flow_of(input);
      return flow != nullptr && holds(*flow);
    });
  }

  StopReason reason_for(const Flow& tensor, size_t number) const {
    const KernelRecord& writer = kernels_[tensor.writer];
    const KernelRecord& reader = kernels_[number];
    if (is_forward(writer) &&
        (reader.sources[0].phase == "backward" || reader.sources[0].phase == "recompute"))
      return kSaved;
    if (writer.type == kCopyType || reader.type == kCopyType) return kLayout;
    if (writer.type == kWeightGradientType ||
        (writer.type == kBothGradientsType && flow_of(writer.outputs.back()) == &tensor))
      return kWeightGradient;
    const auto could_fuse = [](const KernelRecord& kernel) {
      return is_loop(kernel) || kernel.is_convolution();
    };
    if (is_off_ && could_fuse(writer) && could_fuse(reader))
      return is_loop(writer) || is_loop(reader) ? kOff : kConvolutions;
    if (!could_fuse(writer)) return apart(writer);
    if (!could_fuse(reader)) return apart(reader);

    const auto is_its_reduction = [&](const Flow& input) {
      return input.reducer == tensor.writer || tensor.reads.contains(input.reducer);
    };
    if (has_input(number, is_its_reduction)) return kReduction;
    if (writer.is_convolution() && reader.is_convolution()) return kConvolutions;
    if (!takes_in_loops(writer)) return apart(writer);
    if (!takes_in_loops(reader)) return apart(reader);
    if (reader.is_convolution()) return kPrologue;
    const bool have_one_shape =
        squeezed(largest_of(writer)->shape) == squeezed(largest_of(reader)->shape);
    if (is_loop(writer) && !have_one_shape) return kShapes;
    if (has_input(number, [&](const Flow& input) { return input.writer > tensor.writer; }))
      return kLater;
    return writer.is_convolution() ? kEpilogue : kFull;
  }

  const std::vector<KernelRecord>& kernels_;
  bool is_off_;
  std::unordered_map<int64_t, Flow> flows_;
};

}  // namespace

FusionStops find_fusion_stops(const Profile& profile, const Query& query) {
  const std::vector<const KernelRecord*> passing = filter_kernels(profile, query, Clock::kDevice);
  FusionStops stops{.places = StopFinder(profile).all()};
  std::erase_if(stops.places, [&](const FusionStop& stop) {
    return !std::ranges::binary_search(passing, stop.writer) &&
           !std::ranges::binary_search(passing, stop.reader);
  });
  for (const KernelRecord& kernel : profile.kernels) stops.step_bytes += kernel.bytes;
  std::map<std::string, StopTotal> totals;
  for (const FusionStop& stop : stops.places) {
    StopTotal& total = totals.try_emplace(stop.reason.name, stop.reason).first->second;
    ++total.places;
    total.bytes += stop.bytes;
    stops.bytes += stop.bytes;
  }
  for (auto& [name, total] : totals) stops.reasons.push_back(std::move(total));
  std::ranges::stable_sort(stops.reasons, std::greater(), &StopTotal::bytes);
  std::ranges::stable_sort(stops.places, std::greater(), &FusionStop::bytes);
  if (query.top > 0 && stops.places.size() > query.top) stops.places.resize(query.top);
  return stops;
}

}  // namespace tandem::profiler
