#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ops/core/op.h"
#include "runtime/backend.h"
#include "runtime/observer.h"

namespace tandem {

// All that a kernel is specialised for.
struct Problem {
  Op op;
  Types inputs;
  Types outputs;
  Device device;
  int threads = cpu_threads();
  // Products of f32 may round their operands to TF32. The chooser sets it from its policy.
  bool tf32 = false;
  // A convolution's weight is the same on every call, so a kernel that fuses will get it packed.
  bool has_steady_weight = false;
  // The `Contraction` that a kernel which fuses would run in its place, for fast-run to time.
  std::optional<Op> with_loops;
  // If all of its layer fuses, the two gradients will share one kernel, which no timing shows.
  bool would_be_paired = false;
  // A library may leave out the kernels that it keeps in reserve, which are slow to make or to run.
  bool skips_reserves = false;

  // Whether fast-run times its candidates.
  bool is_tuned() const;

  // The op, its input types and its math mode.
  std::string text() const {
    return fmt::format("{} ({}){}{}", op.text(), fmt::join(inputs, ", "), tf32 ? " tf32" : "",
                       has_steady_weight ? " steady" : "");
  }
};

struct KernelArgs {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::byte* workspace;
  Stream& stream;
};

// Runs one prepared op on the memory it is given, and never allocates any. One thread at a time
// may run it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const KernelArgs& args) = 0;
  // The copy that one from `make_with_weight` reads in place of its input.
  virtual std::span<const std::byte> own_weight() const { return {}; }
};

// What a kernel asks of its device. A library's call counts as one launch.
struct Traffic {
  int64_t launches = 0;
  // Of each launch's inputs and outputs.
  int64_t bytes = 0;

  Traffic& operator+=(const Traffic& more) {
    launches += more.launches;
    bytes += more.bytes;
    return *this;
  }
};
std::function<Traffic()> one_launch(const Problem& problem);

// A way to solve a problem. Listing one is cheap, and making its kernel may not be.
struct Candidate {
  std::string name;
  int64_t workspace_bytes = 0;
  bool deterministic = true;
  // May be called on any thread, beside other candidates'.
  std::function<std::unique_ptr<Kernel>()> make;
  // Set for a generated kernel: its MLIR.
  std::function<std::string()> source;
  // Set for a generated GPU kernel.
  std::function<std::string()> ptx;
  // Optional, for timing a problem with a steady weight: a kernel that has packed this one already.
  std::function<std::unique_ptr<Kernel>(const void* weight)> make_with_weight;
  // The table fills in one launch, where a family says nothing.
  std::function<Traffic()> traffic;
};

struct PreparedKernel {
  PreparedKernel() = default;
  explicit PreparedKernel(const Candidate& candidate)
      : algorithm(candidate.name),
        workspace_bytes(candidate.workspace_bytes),
        kernel(candidate.make()),
        traffic(candidate.traffic) {}

  std::string algorithm;
  int64_t workspace_bytes = 0;
  std::shared_ptr<Kernel> kernel;
  std::function<Traffic()> traffic;
};

// Tells the observer of a kernel that has just been run. `tags` are those of the outputs.
void report_launch(Observer& observer, const Problem& problem, const PreparedKernel& kernel,
                   const KernelArgs& args, const Origin& origin, std::span<const ValueTag> tags);

// For a kernel that is just a function, with no workspace.
Candidate plain_candidate(std::function<void(const KernelArgs&)> run);

}  // namespace tandem
