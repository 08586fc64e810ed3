#include "integration/tools/commands.h"
#include "integration/tools/diff_tables.h"
#include "integration/tools/figures.h"
#include "integration/training/output_paths.h"
#include "profiler/files/profile_file.h"
#include "profiler/views/json_views.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using namespace profiler;

void print_side(std::string_view letter, const Profile& profile) {
  say("{}  {}: {} ms", letter, one_line(profile.title()), milliseconds(profile.step()));
  if (const std::vector<double>& steps = profile.step_seconds; !steps.empty()) {
    say(" ({} steps, {} to {})", steps.size(), milliseconds(std::ranges::min(steps)),
        milliseconds(std::ranges::max(steps)));
  }
  say(", {} kernels\n", profile.kernels.size());
}

void print_diff(const Diff& diff, const Profile& first, const Profile& second, size_t top) {
  print_side("A", first);
  print_side("B", second);
  say("B runs at {}x A's speed{}.\n", figure(diff.step.first / diff.step.second),
      diff.is_within_noise()
          ? ", but two separate runs can differ by that much: `tandem compare` can tell"
          : "");
  say("{}", format_diff(diff, first, second, top));
}

}  // namespace

ExitCode run_diff(const Arguments& arguments) {
  const AnalysisOptions& options = arguments.analysis;
  if (options.second.empty()) fail("name two files: tandem diff A B");
  check_output_path("--html", options.html, {options.first, options.second});
  const std::optional<Profile> first_profile = read_profile_unless_report(options.first);
  const std::optional<Profile> second_profile = read_profile_unless_report(options.second);
  if (!first_profile && !second_profile) return run_report_diff(arguments);
  if (!first_profile || !second_profile) {
    fail("{} is a report, and the other file a profile: give two of a kind",
         (first_profile ? options.second : options.first).string());
  }
  if (options.fail_over)
    fail("--fail-over judges reports, and these are profiles: --report writes one");
  const Profile& first = *first_profile;
  const Profile& second = *second_profile;
  const Diff diff = diff_profiles(first, second, options.query.layer_depth, options.drift);
  for (const std::string& warning : diff.warnings) warn(one_line(warning));
  give_json(diff_json(diff));
  print_diff(diff, first, second, options.top.value_or(10));
  if (!options.html.empty()) write_file(options.html, format_diff_page(first, second, diff));
  return ExitCode::kDone;
}

}  // namespace tandem
