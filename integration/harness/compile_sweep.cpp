#include "integration/harness/compile_sweep.h"

#include <list>

#include "integration/harness/compile_log.h"
#include "integration/process/child_process.h"
#include "integration/process/own_command.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/scratch_folder.h"
#include "runtime/stopwatch.h"
#include "tandem/failure.h"

namespace tandem {
namespace {

constexpr double kPollSeconds = 0.01;

std::vector<std::string> command_for(const CompileCell& cell) {
  std::vector<std::string> words{kOwnCommand,
                                 "compile",
                                 "--model=" + cell.model,
                                 "--split=" + format_as(cell.split),
                                 cell.is_fused ? "--fuse=yes" : "--fuse=no",
                                 "--threads=1",
                                 "--json"};
  words.insert(words.end(), cell.flags.begin(), cell.flags.end());
  return words;
}

class CompileJob {
 public:
  explicit CompileJob(CompileCell& cell)
      : cell_(cell),
        child_(command_for(cell), {.output = folder_ / "out",
                                   .errors = folder_ / "log",
                                   // OpenMP would bind every job to the same first place.
                                   .variables = {"OMP_PROC_BIND=false"}}) {}

  const CompileCell& cell() const { return cell_; }

  // Whether it has ended, and filled in its cell.
  bool poll(double timeout_seconds) {
    const std::optional<ChildEnd> end = child_.wait_for(kPollSeconds);
    throw_if_interrupted();
    if (!end && clock_.seconds() < timeout_seconds) return false;
    cell_.seconds = clock_.seconds();
    if (!end) {
      fail_with("timeout", fmt::format("it ran for over {:g} s (--cell-timeout)", timeout_seconds));
    } else if (end->exit_code == static_cast<int>(ExitCode::kInterrupted)) {
      throw Interrupted();
    } else if (end->exit_code != 0) {
      const std::string error = error_in(MappedFile(folder_ / "log").bytes());
      fail_with(end->exit_code == static_cast<int>(ExitCode::kOutOfMemory) ? "oom" : "failed",
                error.empty() ? end->describe() : error);
    } else {
      take_compile_report(MappedFile(folder_ / "out").bytes(), cell_);
    }
    return true;
  }

 private:
  void fail_with(std::string status, std::string message) {
    cell_.status = std::move(status);
    cell_.message = std::move(message);
  }

  CompileCell& cell_;
  ScratchFolder folder_;
  Stopwatch clock_;
  ChildProcess child_;
};

}  // namespace

void compile_cells(std::vector<CompileCell>& cells, int jobs, double timeout_seconds,
                   const std::function<void(const CompileCell&)>& finished) {
  std::list<CompileJob> running;
  for (auto next = cells.begin(); next != cells.end() || !running.empty();) {
    for (; next != cells.end() && running.size() < jobs; ++next) {
      if (!next->is_ok()) running.emplace_back(*next);
    }
    running.remove_if([&](CompileJob& job) {
      const bool has_ended = job.poll(timeout_seconds);
      if (has_ended) finished(job.cell());
      return has_ended;
    });
  }
}

const CompileCell* best_cell(const std::vector<CompileCell>& cells, const std::string& model,
                             double flops_per_byte) {
  const auto cost = [&](const CompileCell& cell) {
    return std::pair(static_cast<double>(cell.busiest.flops) +
                         flops_per_byte * static_cast<double>(cell.busiest.bytes),
                     cell.kernels);
  };
  const CompileCell* best = nullptr;
  for (const CompileCell& cell : cells) {
    if (cell.model == model && cell.is_ok() && (best == nullptr || cost(cell) < cost(*best)))
      best = &cell;
  }
  return best;
}

}  // namespace tandem
