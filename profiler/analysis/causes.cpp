// Work is matched by the model's ops. A product, which is a convolution or a matrix product, meets
// the same layer's product in the same direction, whatever either has taken in. A time goes to a
// cause only if something about the work differs: a change in the rest is unexplained.

#include "profiler/analysis/causes.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace tandem::profiler {
namespace {

bool is_product(const KernelRecord& kernel) {
  return kernel.is_convolution() || kernel.type == kProductType;
}

std::string name_of(const Source& source) { return layer_of(source) + '\0' + source.phase + '\0'; }

// One of the model's ops within a kernel. Only products share a kernel, and its time.
struct Part {
  // Shapes are left out: the warnings cover those.
  std::string identity;
  std::string algorithm;
  double share = 1;
};

// The loops that a chain's links have taken in have no share.
std::vector<Part> links_of(const KernelRecord& chain, std::string_view algorithms) {
  std::vector<Part> links;
  for (const Source& source : chain.sources) {
    if (source.share == 0) continue;
    const size_t end = std::min(algorithms.find(kLinkMark), algorithms.size());
    links.push_back(
        {name_of(source) + "product", std::string(algorithms.substr(0, end)), source.share});
    algorithms.remove_prefix(std::min(end + 1, algorithms.size()));
  }
  return links;
}

// A fused convolution's first source is its own, and inference may run a matrix product as a
// convolution.
std::vector<Part> parts_of(const KernelRecord& kernel) {
  const std::string algorithm =
      kernel.algorithm.substr(kernel.is_fused_convolution() ? kFusedMark.size() : 0);
  if (!is_product(kernel)) {
    std::string key = kernel.type + '\0' + kernel.op.substr(0, kernel.op.find(' ')) + '\0';
    for (const Source& source : kernel.sources) key += name_of(source);
    return {{key, algorithm}};
  }
  if (kernel.op.starts_with(kChainOp)) return links_of(kernel, algorithm);
  const std::string layer = name_of(kernel.sources[0]);
  if (kernel.type == kBothGradientsType) {
    return {{layer + std::string(kInputGradientType), algorithm, 0.5},
            {layer + std::string(kWeightGradientType), algorithm, 0.5}};
  }
  const bool has_direction = kernel.is_convolution() && kernel.type != kConvolutionType;
  return {{layer + (has_direction ? kernel.type : "product"), algorithm}};
}

bool saves_memory(const KernelRecord& kernel) {
  return kernel.type == kQuantizeType || kernel.type == kSwapType ||
         kernel.op.ends_with(kUnpackingMark) ||
         std::ranges::count(kernel.sources, "recompute", &Source::phase) > 0;
}

bool has_short_floats(const KernelRecord& kernel) {
  const auto is_short = [](const Operand& operand) { return operand.dtype.ends_with("Float16"); };
  return std::ranges::any_of(kernel.inputs, is_short) ||
         std::ranges::any_of(kernel.outputs, is_short);
}

// The kernels of one profile that have one identity, and how they do their work.
struct Work {
  void add(const KernelRecord& kernel, const Part& part) {
    ++kernels;
    algorithms.insert(part.algorithm);
    if (kernel.is_fused_convolution() &&
        (kernel.op.find(',') != std::string::npos || part.share < 1))
      taken_in.insert(kernel.name + '\0' + kernel.op);
    in_place += kernel.is_in_place ? 1 : 0;
    does_save_memory |= saves_memory(kernel);
    is_short |= has_short_floats(kernel);
  }

  size_t kernels = 0;
  std::multiset<std::string> algorithms;
  // The layers and ops of each product that does more than its own.
  std::multiset<std::string> taken_in;
  size_t in_place = 0;
  bool does_save_memory = false;
  bool is_short = false;
};
using WorkByIdentity = std::unordered_map<std::string, Work>;

WorkByIdentity work_of(const Profile& profile) {
  WorkByIdentity all;
  for (const KernelRecord& kernel : profile.kernels) {
    for (const Part& part : parts_of(kernel)) all[part.identity].add(kernel, part);
  }
  return all;
}

Cause cause_of_product(const Work& own, const Work& other) {
  if (other.kernels == 0) return Cause::kUnexplained;
  if (own.is_short != other.is_short) return Cause::kPrecision;
  if (own.algorithms != other.algorithms) return Cause::kConvolutionAlgorithms;
  if (own.taken_in != other.taken_in) return Cause::kFusion;
  return Cause::kUnexplained;
}

Cause cause_of_other_kernel(const KernelRecord& kernel, const Work& own, const Work& other,
                            bool precisions_differ) {
  if (own.kernels == other.kernels) {
    if (own.is_short != other.is_short) return Cause::kPrecision;
    // Writing over an input is the memory plan's doing.
    if (own.algorithms == other.algorithms)
      return own.in_place == other.in_place ? Cause::kUnexplained : Cause::kDispatch;
  }
  if (kernel.type == kCopyType) return Cause::kLayoutCopies;
  if (precisions_differ) return Cause::kPrecision;
  return own.kernels == other.kernels ? Cause::kUnexplained : Cause::kFusion;
}

bool fuses(const Profile& profile) {
  return std::ranges::count(profile.kernels, kGeneratedType, &KernelRecord::type) > 0;
}

}  // namespace

std::vector<CauseShares> find_causes(const Profile& own, const Profile& other) {
  WorkByIdentity own_work = work_of(own);
  WorkByIdentity other_work = work_of(other);
  // Casts then change which loops there are, and fusion is the same on both sides.
  const bool only_precisions_differ = own.run && other.run &&
                                      own.run->precision != other.run->precision &&
                                      fuses(own) == fuses(other);
  std::vector<CauseShares> all;
  for (const KernelRecord& kernel : own.kernels) {
    CauseShares& shares = all.emplace_back();
    for (const auto& [identity, algorithm, share] : parts_of(kernel)) {
      const Work& mine = own_work[identity];
      const Work& theirs = other_work[identity];
      const Cause cause = kernel.type == kCommunicationType                  ? Cause::kCommunication
                          : mine.does_save_memory != theirs.does_save_memory ? Cause::kSavingMemory
                          : is_product(kernel)
                              ? cause_of_product(mine, theirs)
                              : cause_of_other_kernel(kernel, mine, theirs, only_precisions_differ);
      const auto share_of = [&](double part) {
        return kernel.seconds() > 0 ? std::min(part / kernel.seconds(), 1.0) : 0;
      };
      const double copying = cause == Cause::kUnexplained ? 0 : share_of(kernel.layout_copy);
      const bool parts = cause == Cause::kConvolutionAlgorithms && mine.taken_in != theirs.taken_in;
      const double loops = parts ? share_of(kernel.loops) : 0;
      shares.insert(shares.end(), {{cause, share * (1 - copying - loops)},
                                   {Cause::kLayoutCopies, share * copying},
                                   {Cause::kFusion, share * loops}});
    }
  }
  return all;
}

}  // namespace tandem::profiler
