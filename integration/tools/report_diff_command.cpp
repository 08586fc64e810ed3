// `tandem diff` on two reports: as much as two separate runs can show.

#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/speed_gate.h"
#include "integration/training/report.h"
#include "profiler/profile.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using namespace profiler;

constexpr std::string_view kRemedy = "`tandem compare` can, since its sides take turns";

ReportSummary open_report(const std::filesystem::path& path) try {
  return read_report(MappedFile(path).bytes());
} catch (const InputError& error) {
  fail("{}: {}", path.string(), error.what());
}

struct Answer {
  std::string_view word;
  std::string sentence;
  ExitCode code = ExitCode::kDone;
};

Answer judge(const Estimate& speed_up, std::optional<double> fail_over) {
  if (fail_over) {
    const Gate gate = gate_on(speed_up, *fail_over);
    return {format_as(gate), describe_gate(gate, *fail_over, kRemedy), exit_code_of(gate)};
  }
  if (!speed_up.excludes(1))
    return {"cannot tell",
            fmt::format("Two separate runs cannot tell which is faster: {}.", kRemedy)};
  return speed_up.value > 1 ? Answer{"faster", "B is faster."} : Answer{"slower", "B is slower."};
}

}  // namespace

ExitCode run_report_diff(const Arguments& arguments) {
  const AnalysisOptions& options = arguments.analysis;
  if (!options.html.empty()) fail("--html draws profiles, and these are reports");
  const ReportSummary first = open_report(options.first);
  const ReportSummary second = open_report(options.second);
  if (const auto differences = describe_differences(first.work, second.work);
      !differences.empty()) {
    fail("these are runs of different work, so neither is the faster: {}",
         one_line(fmt::to_string(fmt::join(differences, "; "))));
  }
  const std::vector<std::string> warnings =
      describe_differences(first.conditions, second.conditions);
  for (const std::string& warning : warnings) warn(one_line(warning));

  const Estimate speed_up =
      speed_up_between_runs(first.step_seconds, second.step_seconds, options.drift);
  const Answer answer = judge(speed_up, options.fail_over);
  give_versioned({{"first_ips", first.steps.images_per_second()},
                  {"second_ips", second.steps.images_per_second()},
                  {"speed_up", speed_up.value},
                  {"low", speed_up.low},
                  {"high", speed_up.high},
                  {"slowdown",
                   {{"value", 1 / speed_up.value - 1},
                    {"low", 1 / speed_up.high - 1},
                    {"high", 1 / speed_up.low - 1}}},
                  {"verdict", answer.word},
                  {"warnings", warnings}});
  for (const auto& [letter, report] : {std::pair{'A', &first}, {'B', &second}}) {
    say("{}  {}, {} mode: {} {} over {} steps\n", letter, one_line(report->workload),
        one_line(report->mode), figure(report->steps.images_per_second()),
        rate_unit(report->has_images), report->steps.count);
  }
  say("{}, allowing for a drift of {:g}%.\n{}\n", describe_speed_up(speed_up), 100 * options.drift,
      answer.sentence);
  return answer.code;
}

}  // namespace tandem
