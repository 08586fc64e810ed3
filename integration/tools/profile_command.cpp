#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/profile_tables.h"
#include "integration/training/output_paths.h"
#include "profiler/files/profile_file.h"
#include "profiler/views/json_views.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using namespace profiler;

void print_total(std::string_view name, const std::string& value) {
  say("{:<18} {}\n", name, value);
}

void print_copies(const Profile& profile) {
  double inside = 0;
  Span total;
  double count = 0;
  for (const KernelRecord& kernel : profile.kernels) {
    inside += kernel.layout_copy;
    if (kernel.type != kCopyType || !kernel.device) continue;
    total = {total.seconds + kernel.device->seconds, total.lead + kernel.device->lead};
    ++count;
  }
  const auto text = [&](double seconds) {
    return fmt::format("tot={:.4f} avg={:.4f}", seconds, seconds / std::max(count, 1.0));
  };
  print_total("copy time", text(total.seconds));
  print_total("copy wait time", text(total.lead));
  if (profile.run) print_total("copies in kernels", fmt::format("tot={:.4f}", inside));
}

// In seconds, as MegEngine's analyser prints them.
void print_summary(const Profile& profile, const AnalysisOptions& options) {
  say("{}\n", one_line(profile.title()));
  print_total("total device time", fmt::format("{:g}", profile.device_seconds()));
  print_total("total host time", fmt::format("{:g}", profile.host_seconds()));
  if (const std::vector<double>& steps = profile.step_seconds; !steps.empty()) {
    print_total(
        "step time",
        fmt::format("{:g}, the median of {} ({:g} to {:g}); the kernels are {:.1f}% of it",
                    profile.step(), steps.size(), std::ranges::min(steps), std::ranges::max(steps),
                    100 * profile.device_seconds() / profile.step()));
  }
  if (!profile.unrecorded_step_seconds.empty()) {
    print_total("unrecorded steps", fmt::format("{:g}", median(profile.unrecorded_step_seconds)));
  }
  if (const double all = profile.communication_seconds(); all > 0) {
    print_total("communication", fmt::format("{:g} exposed, and {:g} waiting for a slower rank",
                                             std::max(all - profile.slow_rank_seconds, 0.0),
                                             profile.slow_rank_seconds));
  }
  if (options.shows_copies) print_copies(profile);
}

Network network_of(const AnalysisOptions& options) {
  if (!options.bytes_per_second || !options.latency_seconds)
    fail("--project needs --bandwidth and --latency");
  return {*options.bytes_per_second, *options.latency_seconds};
}

std::vector<Projection> projections_for(const Profile& profile, const AnalysisOptions& options) {
  if (options.projected_ranks.empty() && (options.bytes_per_second || options.latency_seconds)) {
    fail("--bandwidth and --latency are for --project, which names the numbers of ranks");
  }
  std::vector<Projection> projections;
  projections.reserve(options.projected_ranks.size());
  for (const int64_t ranks : options.projected_ranks)
    projections.push_back(project(profile, network_of(options), static_cast<int>(ranks)));
  return projections;
}

void print_tables(const Profile& profile, const Query& query, const AnalysisOptions& options) {
  std::vector<std::string> tables;
  const std::vector<Projection> projections = projections_for(profile, options);
  const bool shows_others = options.shows_roofline || options.shows_memory ||
                            options.shows_fusion || !projections.empty();
  const auto format = options.only_names ? format_names : format_kernels;
  if (options.only ? options.only == ProfileSection::kDevice : !shows_others)
    tables.push_back(format(profile, query, Clock::kDevice));
  if (options.only ? options.only == ProfileSection::kHost : options.shows_host)
    tables.push_back(format(profile, query, Clock::kHost));
  if (options.shows_roofline)
    tables.push_back(format_roofline(profile, query, limits_for(profile)));
  if (options.shows_memory) tables.push_back(format_memory(profile, query.top));
  if (options.shows_fusion) tables.push_back(format_fusion(profile, query));
  if (!projections.empty()) tables.push_back(format_projections(projections, network_of(options)));
  if (options.only.value_or(ProfileSection::kSummary) == ProfileSection::kSummary) {
    print_summary(profile, options);
    if (!tables.empty()) say("\n");
  }
  say("{}", fmt::join(tables, "\n"));
}

}  // namespace

ExitCode run_profile(const Arguments& arguments) {
  const AnalysisOptions& options = arguments.analysis;
  if (options.first.empty()) fail("name a profile: `tandem --dump-prof FILE` writes one");
  check_output_path("--html", options.html, {options.first});
  Profile profile = read_profile(options.first);
  if (options.shows_memory && profile.tensors.empty())
    fail("{} has no record of memory", options.first.string());
  if (options.shows_fusion && !profile.run)
    fail("--fusion needs one of Tandem's profiles, and {} is MegEngine's", options.first.string());
  if (options.shows_roofline || !options.html.empty()) profile.limits = limits_for(profile);
  Query query = options.query;
  query.top = options.top.value_or(
      options.shows_roofline || options.shows_memory || options.shows_fusion ? 10 : 3);
  give_json(profile_json(profile, query,
                         {options.shows_roofline ? profile.limits : std::nullopt,
                          projections_for(profile, options), options.shows_fusion}));
  print_tables(profile, query, options);
  if (!options.html.empty()) write_file(options.html, format_profile_page(profile));
  return ExitCode::kDone;
}

}  // namespace tandem
