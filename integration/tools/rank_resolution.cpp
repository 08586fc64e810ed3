#include "integration/tools/rank_resolution.h"

#include "runtime/device_names.h"
#include "runtime/error.h"
#include "runtime/threads.h"

namespace tandem {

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

  if (trains && options.ranks > 1 && !arguments.placement) {
    if (const std::string why = shortage_of_devices(flags.device, options.ranks); !why.empty())
      fail("{}: give a smaller -n, or --device cuda or cpu", why);
    return;
  }
  // The other commands look at one rank's step.
  if (!trains) share_threads(options.ranks);
  // A sweep only checks its flags, and an open GPU would take memory from its cells.
  const bool only_checks =
      arguments.command == Command::kSweep || arguments.command == Command::kCompileSweep;
  options.device =
      only_checks ? stand_in_for(flags.device) : open_device(flags.device, place.local_rank);
}

}  // namespace tandem
