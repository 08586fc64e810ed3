#include "integration/tools/capacity_flags.h"

namespace tandem {
namespace {

FlagGroup::Setter size_setter(CapacityOptions& options) {
  return [&](const std::string& size) {
    options.memory_size = parse_size(size);
    if (options.memory_size == 0) fail("it must be at least a byte");
  };
}

}  // namespace

void add_max_batch_flags(const FlagGroup& flags, CapacityOptions& options) {
  flags.text("--memory-size", "SIZE", "The memory for tensors (what the device has free)",
             size_setter(options));
  flags.boolean("--probe", "Search by real runs, from the batch of -b on, and not by plans (no)",
                &options.probes);
  flags.boolean("--confirm", "Run the batch that the plans give (yes)", &options.confirms);
}

void add_fit_flags(const FlagGroup& flags, CapacityOptions& options,
                   std::filesystem::path* output) {
  flags.repeated("FILE", "PATH", "Results of a sweep, ActNN or PAPAYA, or a folder of them",
                 [&](const std::string& path) { options.files.emplace_back(path); });
  flags.text("--memory-budget,--memory-size", "SIZE",
             "The memory to predict for (the largest peak in the files)", size_setter(options));
  flags.text("--sample", "X",
             "Fit on this share of the batch sizes, and give the error on the rest (1)",
             [&](const std::string& share) {
               options.sample = parse_number(share, 0, 1);
               if (options.sample == 0) fail("it must be above 0");
             });
  flags.integer("--seed", "For --sample (0)", &options.seed, 0,
                std::numeric_limits<int64_t>::max());
  flags.path("-o,--output", "A folder for fit.html, fit.svg and fit.pdf", output);
}

}  // namespace tandem
