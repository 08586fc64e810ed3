#include "integration/command/rank_resolution.h"

#include "runtime/cuda/gpu.h"
#include "runtime/error.h"
#include "runtime/threads.h"

namespace tandem {
namespace {

bool wants_any_gpu(const std::string& name) {
  return name == "cuda" || (name == "auto" && cuda::has_gpu());
}

Device open_device(const std::string& name, int local_rank) try {
  if (!wants_any_gpu(name)) return name == "auto" ? Device() : Device(name);
  // Ranks that were started by hand are numbered through all the machines.
  const size_t gpus = std::max<size_t>(cuda::survey().devices.size(), 1);
  return Device(fmt::format("cuda:{}", local_rank % gpus));
} catch (const InputError& error) {
  fail("--device: {}", error.what());
}

void require_a_gpu_for_each(const std::string& name, int ranks) {
  if (name.starts_with("cuda:"))
    fail("--device {} is one GPU, and each of {} ranks needs its own: give --device cuda", name,
         ranks);
  const size_t gpus = wants_any_gpu(name) ? cuda::survey().devices.size() : 0;
  // With none at all, opening it says what is missing.
  if (gpus == 0) open_device(name, 0);
  if (gpus > 0 && gpus < ranks) {
    fail("{} ranks need a GPU each, and this machine has {}: give a smaller -n, or --device cpu",
         ranks, gpus);
  }
}

}  // namespace

void resolve_rank_and_device(ModeFlags flags, Arguments& arguments) {
  TrainOptions& options = arguments.options;
  if (!flags.device.empty() && std::isdigit(static_cast<unsigned char>(flags.device[0])) != 0) {
    flags.ranks.rank = parse_integer(std::exchange(flags.device, "auto"), 0, kMostRanks - 1);
  }
  const bool trains = arguments.command == Command::kTrain;
  if (trains) arguments.placement = find_placement(flags.ranks, std::getenv);
  const Placement place =
      arguments.placement.value_or(Placement{.ranks = flags.ranks.count.value_or(1)});
  options.rank = place.rank;
  options.ranks = place.ranks;
  if (flags.ranks.scales_batch) {
    if (options.batch_size % options.ranks != 0) {
      fail("--scale-batch-size: {} ranks cannot share a batch of {} evenly", options.ranks,
           options.batch_size);
    }
    options.batch_size /= options.ranks;
  }

  if (trains && options.ranks > 1 && !arguments.placement)
    return require_a_gpu_for_each(flags.device, options.ranks);
  // The other commands look at one rank's step.
  if (!trains) share_threads(options.ranks);
  // A sweep only checks its flags, and an open GPU would take memory from its cells.
  if ((arguments.command == Command::kSweep || arguments.command == Command::kCompileSweep) &&
      wants_any_gpu(flags.device) && cuda::has_gpu()) {
    options.device = Device("cuda:sm_90");
    return;
  }
  options.device = open_device(flags.device, place.local_rank);
}

}  // namespace tandem
