#include "integration/tools/commands.h"
#include "integration/tools/diff_tables.h"
#include "integration/tools/figures.h"
#include "integration/tools/speed_gate.h"
#include "integration/training/output_paths.h"
#include "profiler/views/json_views.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using namespace profiler;

// What sets the side apart.
std::string name_of(const MatchSide& side) {
  std::vector<std::string> words = side.flags;
  if (side.program != kOwnCommand) words.insert(words.begin(), side.program);
  return fmt::to_string(fmt::join(words, " "));
}

double rate_of(const MatchResult& result, size_t side) {
  return side == 0 ? result.comparison.first_rate : result.comparison.second_rate;
}

Json encode_side(const MatchOptions& options, const MatchResult& result, size_t side) {
  const ReportSummary& report = result.reports.at(side);
  Json by_round = Json::array();
  int64_t resident_bytes = 0;
  for (const Measurement& run : result.runs.at(side)) {
    by_round.push_back(1 / median(run.main_turns()));
    resident_bytes = std::max(resident_bytes, run.peak_resident_bytes);
  }
  return {{"name", name_of(options.sides.at(side))},
          {"mode", report.mode},
          {"workload", report.workload},
          {"threads", report.threads},
          {"ips", rate_of(result, side)},
          {"unit", rate_unit(report.has_images)},
          {"ips_by_round", std::move(by_round)},
          {"peak_bytes", report.peak_tensor_bytes},
          {"peak_rss_bytes", resident_bytes}};
}

Json encode(const MatchOptions& options, const MatchResult& result) {
  const Comparison& comparison = result.comparison;
  return {{"speed_up", comparison.speed_up.value},
          {"low", comparison.speed_up.low},
          {"high", comparison.speed_up.high},
          {"pairs", comparison.pairs},
          {"verdict", format_as(verdict_on(comparison.speed_up))},
          {"rounds", comparison.rounds},
          {"took_turns", result.took_turns},
          {"first", encode_side(options, result, 0)},
          {"second", encode_side(options, result, 1)},
          {"warnings", result.warnings}};
}

void print_comparison(const MatchOptions& options, const MatchResult& result) {
  for (const size_t side : {0, 1}) {
    const ReportSummary& report = result.reports.at(side);
    const std::string name = name_of(options.sides.at(side));
    say("{}  {}, {} mode{}: {} {}, {} ms a step\n", "AB"[side], one_line(report.workload),
        one_line(report.mode), name.empty() ? "" : one_line(fmt::format(" ({})", name)),
        figure(rate_of(result, side)), rate_unit(report.has_images),
        milliseconds(static_cast<double>(report.steps.images) / rate_of(result, side)));
  }
  const Comparison& comparison = result.comparison;
  constexpr std::array kSentences{"B is faster.", "B is slower.",
                                  "They are the same, to within 2%.",
                                  "Undecided: more --seconds would narrow the interval."};
  say("{}, from {} pairs in {} rounds.\n{}\n", describe_speed_up(comparison.speed_up),
      comparison.pairs, comparison.rounds,
      kSentences.at(static_cast<size_t>(verdict_on(comparison.speed_up))));
}

}  // namespace

ExitCode run_compare(const Arguments& arguments) {
  const AnalysisOptions& analysis = arguments.analysis;
  check_output_path("--html", analysis.html, input_files(arguments.options));
  MatchOptions options = arguments.match;
  options.shared_flags = arguments.workload_flags;
  options.shared_flags.insert(options.shared_flags.end(), arguments.length_flags.begin(),
                              arguments.length_flags.end());
  options.explains = !analysis.html.empty();
  options.layer_depth = analysis.query.layer_depth;

  const MatchResult result = play_match(options);
  for (const std::string& warning : result.warnings) warn(one_line(warning));
  Json fields = encode(options, result);
  print_comparison(options, result);
  Gate gate = Gate::kPass;
  if (analysis.fail_over) {
    gate = gate_on(result.comparison.speed_up, *analysis.fail_over);
    fields["gate"] = format_as(gate);
    say("{}\n", describe_gate(gate, *analysis.fail_over, "give more --seconds"));
  }
  const std::string comparison = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  const std::optional<Explanation>& why = result.explanation;
  if (why) fields["diff"] = Json::parse(diff_json(why->diff));
  give_versioned(fields);
  if (why) {
    const auto& [first, second] = why->profiles;
    say("{}", format_diff(why->diff, first, second, analysis.top.value_or(10)));
    write_file(analysis.html, format_diff_page(first, second, why->diff, comparison));
  }
  return exit_code_of(gate);
}

}  // namespace tandem
