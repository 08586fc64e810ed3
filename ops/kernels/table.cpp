#include "ops/kernels/table.h"

#include <algorithm>

#include "ops/cpu/kernels.h"
#include "ops/cuda/kernels.h"
#include "ops/defs/quantize.h"
#include "ops/defs/shape.h"
#include "ops/kernels/collectives.h"
#include "ops/kernels/generated.h"
#include "ops/kernels/swap.h"
#include "ops/reference/kernels.h"

namespace tandem {
namespace {

class PlainKernel final : public Kernel {
 public:
  explicit PlainKernel(std::function<void(const KernelArgs&)> run) : run_(std::move(run)) {}
  void run(const KernelArgs& args) override { run_(args); }

 private:
  std::function<void(const KernelArgs&)> run_;
};

void list_copy(const Problem& problem, const Offer& offer) {
  offer(plain_candidate([bytes = problem.inputs[0].bytes()](const KernelArgs& args) {
    args.stream.copy(args.outputs[0], args.inputs[0], bytes);
  }));
}

void list_nothing_to_do(const Problem&, const Offer& offer) {
  offer(plain_candidate([](const KernelArgs&) {}));
}

// Returns false once the offer has had enough.
bool list_family(const KernelFamily& family, const Problem& problem, const Offer& offer) {
  bool wants_more = true;
  family.list(problem, [&](Candidate candidate) {
    candidate.name = candidate.name.empty() ? family.name : family.name + ":" + candidate.name;
    return wants_more = wants_more && offer(std::move(candidate));
  });
  return wants_more;
}

}  // namespace

Candidate plain_candidate(std::function<void(const KernelArgs&)> run) {
  return {.make = [run = std::move(run)] { return std::make_unique<PlainKernel>(run); }};
}

KernelTable& KernelTable::global() {
  static KernelTable* table = [] {
    auto* filled = new KernelTable;
    for (const DeviceKind kind : {DeviceKind::kReference, DeviceKind::kCpu, DeviceKind::kCuda}) {
      filled->add({"copy", kind, is_one_of<Copy>, list_copy});
      filled->add({"reserve", kind, is_one_of<ReservePool>, list_nothing_to_do});
      add_collective_kernels(*filled, kind);
      add_swap_kernels(*filled, kind);
    }
    add_reference_kernels(*filled);
    add_cpu_kernels(*filled);
    add_cuda_kernels(*filled);
    add_generated_gpu_kernels(*filled);
    return filled;
  }();
  return *table;
}

void KernelTable::add(KernelFamily family) {
  const std::lock_guard lock(mutex_);
  families_.push_back(std::move(family));
}

void KernelTable::add_first(KernelFamily family) {
  const std::lock_guard lock(mutex_);
  families_.insert(families_.begin(), std::move(family));
}

std::vector<KernelFamily> KernelTable::families_for(const Problem& problem) const {
  const std::lock_guard lock(mutex_);
  std::vector<KernelFamily> serving;
  for (const KernelFamily& family : families_) {
    if (family.device == problem.device.backend().kind() && family.serves(problem.op)) {
      serving.push_back(family);
    }
  }
  return serving;
}

void KernelTable::list(const Problem& problem, const Offer& offer) const {
  bool has_any = false;
  const Offer noting = [&](Candidate candidate) {
    has_any = true;
    return offer(std::move(candidate));
  };
  for (const KernelFamily& family : families_for(problem)) {
    if (family.is_last_resort && has_any) continue;
    if (!list_family(family, problem, noting)) return;
  }
}

std::optional<Candidate> KernelTable::find(const Problem& problem, std::string_view name) const {
  std::optional<Candidate> found;
  for (const KernelFamily& family : families_for(problem)) {
    if (found || name.substr(0, name.find(':')) != family.name) continue;
    if (family.find) {
      found = family.find(problem, name.substr(name.find(':') + 1));
      if (found) found->name = name;
      continue;
    }
    list_family(family, problem, [&](Candidate candidate) {
      if (candidate.name == name) found = std::move(candidate);
      return !found;
    });
  }
  return found;
}

bool KernelTable::fuses(std::string_view candidate) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(families_, [&](const KernelFamily& family) {
    return family.fuses && family.name == candidate.substr(0, candidate.find(':'));
  });
}

std::vector<Candidate> KernelTable::list_fusing(const Problem& problem) const {
  std::vector<Candidate> all;
  for (const KernelFamily& family : families_for(problem)) {
    if (!family.fuses) continue;
    list_family(family, problem, [&](Candidate candidate) {
      all.push_back(std::move(candidate));
      return true;
    });
  }
  return all;
}

std::string KernelTable::versions(const Problem& problem) const {
  std::string text;
  for (const KernelFamily& family : families_for(problem)) {
    text += fmt::format("{} {};", family.name,
                        family.loaded_version ? family.loaded_version() : family.version);
  }
  return text;
}

}  // namespace tandem
