#include "profiler/views/page.h"

#include <fmt/format.h>

namespace tandem::profiler {
namespace {

const char* const kPlotly =
#include "profiler/plotly.min.js.inc"
    ;
const char* const kStyle =
#include "profiler/page.css.inc"
    ;
const char* const kWidgets =
#include "profiler/widgets.js.inc"
    ;
const char* const kProfilePage =
#include "profiler/layer_bars.js.inc"
// These two use it.
#include "profiler/diff_page.js.inc"
#include "profiler/profile_page.js.inc"
    ;
const char* const kTradeOffPage =
#include "profiler/trade_off_page.js.inc"
    ;

}  // namespace

std::string make_page(std::string_view script, std::string_view data) {
  // JSON has this letter only in strings, where "</script>" would end the element.
  std::string inert;
  inert.reserve(data.size());
  for (const char letter : data) letter == '<' ? inert += "\\u003c" : inert += letter;
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<title>Tandem</title>
<style>{}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="data">{}</script>
<script>{}</script>
<script>{}</script>
<script>{}</script>
</body>
</html>
)",
                     kStyle, inert, kPlotly, kWidgets, script);
}

std::string_view profile_script() { return kProfilePage; }

std::string_view trade_off_script() { return kTradeOffPage; }

}  // namespace tandem::profiler
