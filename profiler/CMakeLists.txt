find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_library(TANDEM_HARU hpdf REQUIRED)
find_path(TANDEM_HARU_DIR hpdf.h REQUIRED)
tandem_add_part(tandem_profiler LINK nlohmann_json::nlohmann_json ${TANDEM_HARU})
target_include_directories(tandem_profiler SYSTEM PRIVATE ${TANDEM_HARU_DIR})
find_path(TANDEM_BOOST_DIR boost/math/distributions/students_t.hpp REQUIRED)
set_source_files_properties(analysis/statistics.cpp PROPERTIES
  COMPILE_OPTIONS "-O0;-idirafter${TANDEM_BOOST_DIR}")

# Plotly's Python package carries plotly.js, whole, in one file.
set(plotly_folders "")
foreach(prefix ${CMAKE_PREFIX_PATH} ${CMAKE_SYSTEM_PREFIX_PATH})
  file(GLOB found ${prefix}/lib/python3*/*-packages/plotly/package_data)
  list(APPEND plotly_folders ${found})
endforeach()
find_file(TANDEM_PLOTLY plotly.min.js PATHS ${plotly_folders} REQUIRED NO_CMAKE_FIND_ROOT_PATH)
tandem_embed(${TANDEM_PLOTLY} views/page.css views/widgets.js views/profile_page.js
             views/layer_bars.js views/diff_page.js views/trade_off_page.js cost_model/fit_page.js)
