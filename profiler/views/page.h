#pragma once

#include <string>
#include <string_view>

namespace tandem::profiler {

// One HTML file that needs no network: Plotly, the shared widgets, `script` and its data. The
// script finds the data, which is JSON, in `DATA`, and builds the body.
std::string make_page(std::string_view script, std::string_view data);

// Its data is {"profiles": [page_json, ...], "diff": diff_json or null}, with "comparison" if the
// sides took turns.
std::string_view profile_script();

// Its data has a "title", the "points" of `plan`'s trade-off, "budget_bytes" and "available_bytes".
std::string_view trade_off_script();

}  // namespace tandem::profiler
