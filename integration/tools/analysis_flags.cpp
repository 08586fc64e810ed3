#include "integration/tools/analysis_flags.h"

#include "integration/process/shell_words.h"

namespace tandem {
namespace {

using profiler::Grouping;

void add_filter_flags(const FlagGroup& flags, profiler::Query& query) {
  flags.repeated("--type", "TYPE", "Keep the kernels of this type; may be repeated",
                 [&](const std::string& type) { query.types.push_back(type); });
  flags.text("--opr-name", "REGEX",
             "Keep those whose name, or one of whose layers, starts with a match",
             [&](const std::string& pattern) { query.name = pattern; });
  flags.text("--input-dtype", "TYPE", "Keep those with an input of this type, such as Float32",
             [&](const std::string& dtype) { query.input_dtype = dtype; });
  flags.number("--min-time", "Keep those that take at least this many seconds",
               &query.least_seconds);
  flags.number("--max-time", "Keep those that take at most this many seconds", &query.most_seconds);
  flags.text(
      "--top-end-key", "end|kern", "kern counts only the wait before each kernel (end)",
      [&](const std::string& key) { query.only_lead = parse_choice(key, {"end", "kern"}) == 1; });
}

void add_order_flags(const FlagGroup& flags, profiler::Query& query) {
  flags.text("--aggregate-by", "type|layer|phase", "Group the kernels",
             [&](const std::string& name) {
               query.grouping = std::array{Grouping::kType, Grouping::kLayer, Grouping::kPhase}.at(
                   parse_choice(name, {"type", "layer", "phase"}));
             });
  flags.text("--aggregate", "sum|mean|max|min", "Over each group, or over all the kernels (sum)",
             [&](const std::string& name) {
               query.aggregate = static_cast<profiler::Aggregate>(
                   parse_choice(name, {"sum", "mean", "max", "min"}));
               if (query.grouping == Grouping::kNone) query.grouping = Grouping::kAll;
             });
  flags.text("--order-by", "[+]COLUMN",
             "time, computation, memory, flops or bandwidth; + ascends (time)",
             [&](const std::string& name) {
               query.ascending = name.starts_with('+');
               query.order = static_cast<profiler::Column>(
                   parse_choice(name.substr(query.ascending ? 1 : 0),
                                {"time", "computation", "memory", "flops", "bandwidth"}));
             });
}

void add_shared_flags(const FlagGroup& flags, AnalysisOptions& options) {
  flags.integer("--depth", "Group layers by this many parts of their names (all)",
                &options.query.layer_depth, 0);
  flags.path("--html", "Write one page that works offline", &options.html);
}

}  // namespace

void add_profile_flags(const FlagGroup& flags, AnalysisOptions& options) {
  flags.path("FILE", "A profile, of Tandem's or of MegEngine's", &options.first);
  flags.integer("-t,--top",
                "Rows in a table, or 0 for all (3; 10 with --roofline, --memory or --fusion)",
                &options.top, 0);
  add_filter_flags(flags, options.query);
  add_order_flags(flags, options.query);
  flags.boolean("--show-host", "Add the table of the host's times", &options.shows_host);
  flags.boolean("--copy-time", "Add the time of copies to the totals", &options.shows_copies);
  flags.boolean("--dump-only-opr", "Print only names, types and ids", &options.only_names);
  flags.text("--print-only", "summary|device|host", "Print only this part",
             [&](const std::string& name) {
               options.only =
                   static_cast<ProfileSection>(parse_choice(name, {"summary", "device", "host"}));
             });
  flags.boolean("--roofline", "Rank by the time above the machine's limits",
                &options.shows_roofline);
  flags.boolean("--memory", "Name the tensors at the peak, and account for the process's memory",
                &options.shows_memory);
  flags.boolean("--fusion", "List where fusion stopped, why, and the bytes that it costs",
                &options.shows_fusion);
  flags.text(
      "--project", "N,...", "Project the step to these numbers of ranks",
      [&](const std::string& list) { options.projected_ranks = parse_counts(list, kMaxCount); });
  flags.text("--bandwidth", "RATE", "Of each rank's link, such as 12.5GB/s or 100Gbit/s",
             [&](const std::string& rate) { options.bytes_per_second = parse_bandwidth(rate); });
  flags.text("--latency", "TIME", "Of one message, such as 20us",
             [&](const std::string& time) { options.latency_seconds = parse_seconds(time); });
  add_shared_flags(flags, options);
}

void add_diff_flags(const FlagGroup& flags, AnalysisOptions& options) {
  flags.text("--fail-over", "PERCENT",
             "For reports: exit 1 if B is slower by more, or 4 if noise hides it",
             [&](const std::string& share) { options.fail_over = parse_percentage(share); });
  flags.text("--drift", "PERCENT",
             "How far two runs of one step may lie apart on this machine (20%)",
             [&](const std::string& share) { options.drift = parse_percentage(share); });
  flags.path("A", "A profile or a report", &options.first);
  flags.path("B", "Another", &options.second);
  flags.integer("-t,--top", "Layers in the table, or 0 for all (10)", &options.top, 0);
  add_shared_flags(flags, options);
}

void add_compare_flags(const FlagGroup& flags, MatchOptions& match, AnalysisOptions& options) {
  for (const auto& [name, side] :
       {std::pair{"first", &match.sides.front()}, {"second", &match.sides.back()}}) {
    flags.text(fmt::format("--{}", name), "FLAGS",
               fmt::format("The {} side's own flags, as one argument", name),
               [side](const std::string& line) { side->flags = split_words(line); });
    flags.text(fmt::format("--{}-program", name), "PATH",
               "Another build of Tandem for it (this one)",
               [side](const std::string& path) { side->program = path; });
  }
  flags.text("--seconds", "TIME", "For the timed steps of both sides (60)",
             [&](const std::string& time) {
               match.seconds = parse_seconds(time);
               if (match.seconds == 0) fail("it must be above zero");
             });
  flags.integer("--repeats", "Processes for each side (5 to 16, by how quickly they start)",
                &match.rounds, 1, 1000);
  flags.text("--fail-over", "PERCENT",
             "Exit 1 if the second is slower by more, or 4 if noise hides it",
             [&](const std::string& share) { options.fail_over = parse_percentage(share); });
  flags.integer("-t,--top", "With --html: layers in the table, or 0 for all (10)", &options.top, 0);
  add_shared_flags(flags, options);
}

}  // namespace tandem
