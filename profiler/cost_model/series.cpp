#include "profiler/cost_model/series.h"

#include <algorithm>
#include <map>
#include <optional>

#include "profiler/files/json.h"
#include "profiler/profile.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem::profiler {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr size_t kMostSeries = 1000;
// 16 TiB, which no device has. Any real peak is above it if it is given in bytes.
constexpr double kMostMebibytes = 1 << 24;
// Between a step's time and that which its throughput implies.
constexpr double kMostDisagreement = 100;
constexpr double kLargestNumber = 1e18;

class Row {
 public:
  Row(std::string_view text, std::string name)
      : name_(std::move(name)), json_(parse_json(text, name_)) {
    if (!json_.is_object())
      fail("{} is not a JSON object: a file of results has one on each line", name_);
  }

  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }

  std::optional<std::string> text(const char* key) const {
    if (!has(key)) return std::nullopt;
    if (!json_[key].is_string()) refuse(key, "text");
    return json_[key];
  }
  std::optional<double> positive(const char* key) const {
    if (!has(key)) return std::nullopt;
    if (!json_[key].is_number() || json_[key] < 1 / kLargestNumber || json_[key] > kLargestNumber)
      refuse(key, "a number above 0");
    return json_[key];
  }
  void require(const char* key) const {
    if (!has(key)) fail("{} has no {:?}", name_, key);
  }
  bool has_failed() const {
    return (has("ips") && json_["ips"] == -1) || text("status").value_or("ok") != "ok";
  }

 private:
  [[noreturn]] void refuse(const char* key, std::string_view wanted) const {
    fail("{}: {:?} must be {}, not {}", name_, key, wanted, dump_json(json_[key]).substr(0, 40));
  }

  std::string name_;
  Json json_;
};

std::string method_of(const Row& row) {
  const std::string name = row.text("algorithm").value_or("");
  const std::string plain = lowered(name);
  return plain.empty() || plain == "none" || plain == Series::kBaseline
             ? std::string(Series::kBaseline)
             : name;
}

class Reader {
 public:
  void read(const fs::path& path) {
    const MappedFile file(path);
    std::string_view rest = file.bytes();
    // By series and reason: the first such line, and how many there are.
    std::map<std::pair<std::string, std::string_view>, std::pair<int64_t, int64_t>> remarks;
    bool is_empty = true;
    for (int64_t line = 1; !rest.empty(); ++line) {
      const std::string_view text = rest.substr(0, rest.find_first_of("\r\n"));
      rest.remove_prefix(text.size());
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
      if (text.find_first_not_of(" \t") == std::string_view::npos) continue;
      is_empty = false;
      const std::string name = fmt::format("line {} of {}", line, path.string());
      const Row row(text, name);
      if (row.positive("format_version").value_or(kVersion) > kVersion)
        fail("{} is of a later version than this Tandem reads", name);
      Series& series = series_of(row);
      const std::string_view remark = add(row, series);
      if (!remark.empty())
        ++remarks.try_emplace({series.title(), remark}, line, 0).first->second.second;
    }
    if (is_empty) fail("{} holds no results", path.string());
    for (const auto& [about, lines] : remarks) {
      warnings_.push_back(fmt::format("{}: {} rows of {}, from line {} on: {}", about.first,
                                      lines.second, one_line(path.string()), lines.first,
                                      about.second));
    }
  }

  Results finish() && {
    Results results{.warnings = std::move(warnings_)};
    for (auto& [key, series] : series_) results.series.push_back(std::move(series));
    return results;
  }

 private:
  Series& series_of(const Row& row) {
    row.require("network");
    row.require("batch_size");
    const Setting setting{row.text("network").value_or(""), row.text("mode").value_or(""),
                          std::max<int64_t>(std::llround(row.positive("ngpus").value_or(1)), 1)};
    const std::string method = method_of(row);
    Series& series =
        series_.try_emplace({setting, method != Series::kBaseline, method}, setting, method)
            .first->second;
    if (series_.size() > kMostSeries)
      fail("the results have more than {} networks and methods", kMostSeries);
    return series;
  }

  // Returns what the user should know of the row, if anything.
  static std::string_view add(const Row& row, Series& series) {
    const double batch = row.positive("batch_size").value_or(0);
    if (row.text("unit") == rate_unit(false)) series.counts_images = false;
    if (row.has_failed()) {
      ++series.failed_runs;
      return {};
    }
    std::optional<double> seconds = row.positive("batch_time");
    const std::optional<double> peak = row.positive("peak");
    if (const std::optional<double> rate = row.positive("ips")) {
      const double implied = batch * static_cast<double>(series.setting.ranks) / *rate;
      seconds = seconds.value_or(implied);
      if (std::max(*seconds / implied, implied / *seconds) > kMostDisagreement) {
        return "batch_time is far from batch_size / ips, so it is not in seconds (bytes, perhaps); "
               "these rows are not fitted";
      }
    }
    if (peak > kMostMebibytes)
      return "peak is too large to be in MiB (bytes, perhaps); these rows are not fitted";
    if (seconds) series.step_ms.push_back({batch, 1000 * *seconds});
    if (peak) series.peak_mib.push_back({batch, *peak});
    if (!peak && row.has("total")) {
      series.peak_mib.push_back({batch, 1024 * row.positive("total").value_or(0)});
      return "there is no peak, so total stands for it, in GiB as ActNN writes it";
    }
    return seconds || peak ? "" : "there is no ips, batch_time or peak to fit";
  }

  std::map<std::tuple<Setting, bool, std::string>, Series> series_;
  std::vector<std::string> warnings_;
};

std::vector<fs::path> files_of(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files;
  for (const char* name : {"results.jsonl", "mem_results.json", "speed_results.json"}) {
    if (fs::exists(path / name)) files.push_back(path / name);
  }
  if (files.empty())
    fail("{} has no results.jsonl, mem_results.json or speed_results.json", path.string());
  return files;
}

}  // namespace

std::string Setting::title() const {
  return one_line(network + (mode.empty() ? "" : ", " + mode) +
                  (ranks > 1 ? fmt::format(", {} ranks", ranks) : ""));
}

std::string Series::title() const {
  return fmt::format("{}, {}", setting.title(), one_line(method));
}

Results read_results(const std::vector<fs::path>& paths) {
  Reader reader;
  for (const fs::path& path : paths) {
    for (const fs::path& file : files_of(path)) reader.read(file);
  }
  return std::move(reader).finish();
}

}  // namespace tandem::profiler
