#include "integration/tools/trade_off.h"

#include "graph/compile/room.h"
#include "graph/run/kernel_clock.h"
#include "graph/saving/search.h"
#include "integration/tools/figures.h"
#include "integration/tools/table.h"
#include "integration/training/memory_flags.h"
#include "profiler/views/page.h"

namespace tandem {
namespace {

// Where the budgets lie between a method's least and the exact step's peak. Time rises most steeply
// near the least.
constexpr std::array kBudgetShares{0.1, 0.25, 0.5, 0.75};

class TradeOffPlanner {
 public:
  explicit TradeOffPlanner(const TrainOptions& options) : options_(options) {}

  TradeOff plan() {
    TradeOff all{point(kExact, std::nullopt)};
    const int64_t exact_bytes = all[0].step.stats.planned_bytes;
    for (const std::string_view method : kMethodNames) {
      try {
        for (TradeOffPoint& each : curve(method, exact_bytes)) all.push_back(std::move(each));
      } catch (const InputError& error) {
        warn(fmt::format("{} is not drawn: {}", method, error.what()));
      }
    }
    return all;
  }

 private:
  TradeOffPoint point(std::string_view method, std::optional<int64_t> budget) {
    TrainOptions options = options_;
    MemoryOptions& memory = options.compile.memory;
    memory = with_methods(memory, method);
    memory.budget = budget;
    PreparedStep step = clock_step(options, clock_);
    print_status("{}: {} planned\n", method, format_bytes(step.stats.planned_bytes));
    return {std::string(method), budget, std::move(step)};
  }

  // A refusal names what the first step that did not fit would need, and a later one may need more.
  TradeOffPoint point_from(std::string_view method, int64_t budget) {
    for (;;) {
      try {
        return point(method, budget);
      } catch (const OverBudget& refusal) {
        budget = std::max(refusal.least(), budget + 1);
      }
    }
  }

  TradeOff curve(std::string_view method, int64_t exact_bytes) {
    TradeOff points{point(method, std::nullopt), point_from(method, 1)};
    const int64_t least = points.back().budget.value();
    // Of plans that take the same memory, the first stays.
    if (const std::optional<int64_t> own = options_.compile.memory.budget; own && *own > least)
      points.insert(points.begin(), point_from(method, *own));
    for (const double share : kBudgetShares) {
      const auto above = static_cast<int64_t>(share * static_cast<double>(exact_bytes - least));
      if (above > 0) points.push_back(point_from(method, least + above));
    }
    const auto bytes_of = [](const TradeOffPoint& each) { return each.step.stats.planned_bytes; };
    std::erase_if(points, [&](const TradeOffPoint& each) {
      return bytes_of(each) >= exact_bytes || !each.step.fits_swap();
    });
    std::ranges::stable_sort(points, std::greater(), bytes_of);
    points.erase(std::ranges::unique(points, {}, bytes_of).begin(), points.end());
    return points;
  }

  const TrainOptions& options_;
  KernelClock clock_;
};

// In whole bytes, since a rounded budget may give another plan, or none.
std::string flags_of(const TradeOffPoint& point) {
  return fmt::format("--memory {}{}", point.method,
                     point.budget ? fmt::format(" --memory-budget {}", *point.budget) : "");
}

}  // namespace

void check_trade_off(const TrainOptions& options) {
  if (options.compile.eager)
    fail("--html draws the methods of saving memory, and eager mode has none: choose another mode");
  if (options.only_inference)
    fail("--html draws the methods of saving memory, which serve training alone");
  if (options.device.backend().is_absent())
    fail("--html times kernels, and an absent GPU cannot run them");
}

TradeOff plan_trade_off(const TrainOptions& options) { return TradeOffPlanner(options).plan(); }

Json encode_trade_off(const TradeOff& points) {
  Json rows = Json::array();
  for (const TradeOffPoint& point : points) {
    rows.push_back({{"method", point.method},
                    {"flags", flags_of(point)},
                    {"planned_bytes", point.step.stats.planned_bytes},
                    {"predicted_step_s", point.step.seconds},
                    {"saving", describe_savings(point.step.stats.savings)}});
  }
  return rows;
}

std::string format_trade_off(const TradeOff& points) {
  Table table({{"flags", kLeft}, {"planned"}, {"predicted ms"}, {"over exact"}});
  for (const TradeOffPoint& point : points) {
    table.add_row({flags_of(point), format_bytes(point.step.stats.planned_bytes),
                   milliseconds(point.step.seconds),
                   figure(point.step.seconds / points[0].step.seconds)});
  }
  return table.format();
}

std::string format_trade_off_page(const TradeOff& points, const PreparedStep& step,
                                  std::optional<int64_t> budget) {
  const Json data{{"title", step.title},
                  {"points", encode_trade_off(points)},
                  {"budget_bytes", budget ? Json(*budget) : Json()},
                  {"available_bytes", step.room.value()}};
  return profiler::make_page(profiler::trade_off_script(),
                             data.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace tandem
