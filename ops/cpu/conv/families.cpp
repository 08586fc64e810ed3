#include "ops/cpu/conv/families.h"

#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/chain.h"
#include "ops/cpu/kernels.h"
#include "ops/defs/gradient_pair.h"
#include "ops/defs/matmul.h"
#include "runtime/buffer.h"

namespace tandem {
namespace {

conv::Job plain_job(const Op& op, TypeSpan in, int threads) {
  return {Contraction::around(op, in), threads};
}

Candidate candidate_of(conv::Algorithm algorithm, std::string name) {
  return {.name = std::move(name),
          .workspace_bytes = algorithm.workspace_bytes,
          .make = std::move(algorithm.make)};
}

// Runs as it would after a prelude, and ignores the weight that it is given.
class PackedKernel final : public Kernel {
 public:
  PackedKernel(const Problem& problem, std::string_view name, const void* weight) {
    conv::Job job = plain_job(problem.op, problem.inputs, problem.threads);
    job.op.is_packed = true;
    const conv::Algorithm algorithm = named_algorithm(job, name);
    packed_.emplace(problem.device, algorithm.packed_floats * int64_t{sizeof(float)});
    algorithm.pack(weight, reinterpret_cast<float*>(packed_->data()));
    kernel_ = algorithm.make();
  }

  void run(const KernelArgs& args) override {
    const std::array<const void*, 3> inputs{args.inputs[0], packed_->data(), args.inputs.back()};
    kernel_->run({inputs, args.outputs, args.workspace, args.stream});
  }
  std::span<const std::byte> own_weight() const override {
    return {packed_->data(), static_cast<size_t>(packed_->bytes())};
  }

 private:
  std::optional<Buffer> packed_;
  std::unique_ptr<Kernel> kernel_;
};

void list_plain(std::string_view family, const Problem& problem, const Offer& offer) {
  if (!problem.is_tuned()) return;
  for (conv::Algorithm& algorithm :
       conv::algorithms_for(plain_job(problem.op, problem.inputs, problem.threads))) {
    const std::string name = algorithm.name;
    if (!name.starts_with(family) || (algorithm.is_for_inference && !problem.has_steady_weight))
      continue;
    Candidate candidate =
        candidate_of(std::move(algorithm), name == family ? "" : name.substr(family.size() + 1));
    if (problem.has_steady_weight) {
      candidate.make_with_weight = [=](const void* weight) {
        return std::make_unique<PackedKernel>(problem, name, weight);
      };
    }
    if (!offer(std::move(candidate))) return;
  }
}

void list_packing(const Problem& problem, const Offer& offer) {
  const auto& op = problem.op.get<PackWeight>();
  conv::Job job = plain_job(op.conv, op.conv_inputs, problem.threads);
  job.op.rounds_weight = op.rounds_weight;
  offer(plain_candidate([pack = named_algorithm(job, op.algorithm).pack](const KernelArgs& args) {
    pack(args.inputs[0], static_cast<float*>(args.outputs[0]));
  }));
}

}  // namespace

void add_own_convolutions(KernelTable& table) {
  if (!uses_avx512()) simd::rule_out_avx512();
  for (const std::string_view family : {"direct", "winograd", "depthwise", "grouped"}) {
    table.add({.name = std::string(family),
               .device = DeviceKind::kCpu,
               .serves = is_one_of<Conv, ConvGradInput, ConvGradWeight, MatMul>,
               .list = std::bind_front(list_plain, family),
               .loaded_version =
                   [] { return fmt::format("{} {}", TANDEM_KERNEL_HASH, simd::instruction_set()); },
               .fuses = true});
  }
  table.add({"pack", DeviceKind::kCpu, is_one_of<PackWeight>, list_packing});
}

KernelFamily fused_convolution_family(std::string name, TileCompiler compile) {
  return {std::move(name), DeviceKind::kCpu, is_one_of<Contraction, Chain, GradientPair>,
          [compile = std::move(compile)](const Problem& problem, const Offer& offer) {
            if (const auto* chain = problem.op.get_if<Chain>()) {
              offer(conv::chain_candidate(*chain, problem.threads, compile));
              return;
            }
            const auto* pair = problem.op.get_if<GradientPair>();
            conv::Job job(pair != nullptr ? pair->of_input : problem.op.get<Contraction>(),
                          problem.threads, compile);
            if (pair != nullptr) job.input_prologue = pair->of_weight.prologues[1];
            offer(candidate_of(conv::named_algorithm(job, job.op.algorithm), job.op.algorithm));
          }};
}

bool has_storing_prologue(std::string_view algorithm) { return algorithm == "direct"; }

bool can_sum_weight_gradient(const Contraction& of_input) {
  // A task's sums stay in the second-level cache, beside the weight.
  constexpr int64_t kMostWeights = 64 << 10;
  const ConvGeometry geometry(of_input.conv, of_input.conv_inputs);
  return of_input.algorithm == "depthwise" ||
         (of_input.algorithm == "direct" && reads_pixels_once(geometry) &&
          geometry.weight.elements() <= kMostWeights);
}

PackWeight weight_packing(const Contraction& fused) {
  const conv::Job job = plain_job(fused.conv, fused.conv_inputs, cpu_threads());
  return {fused.conv, fused.conv_inputs, fused.algorithm,
          named_algorithm(job, fused.algorithm).packed_floats, fused.rounds_weight};
}

}  // namespace tandem
