// `tandem plan --html`: a training step's time against its memory, for each method.
#pragma once

#include "integration/tools/output.h"
#include "integration/tools/prepared_step.h"

namespace tandem {

struct TradeOffPoint {
  std::string method;
  // With none, the method applies in full.
  std::optional<int64_t> budget;
  PreparedStep step;
};

// `exact` comes first, and then each method's plans from the largest to the smallest.
using TradeOff = std::vector<TradeOffPoint>;

// Throws InputError for options that have no trade-off, or none that can be timed.
void check_trade_off(const TrainOptions& options);
TradeOff plan_trade_off(const TrainOptions& options);

Json encode_trade_off(const TradeOff& points);
std::string format_trade_off(const TradeOff& points);
std::string format_trade_off_page(const TradeOff& points, const PreparedStep& step,
                                  std::optional<int64_t> budget);

}  // namespace tandem
