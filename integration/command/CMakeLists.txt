# The command needs only an installed Tandem, so this folder also builds by itself.
if(NOT TARGET Tandem::tandem)
  cmake_minimum_required(VERSION 3.25)
  project(TandemCommand LANGUAGES CXX)
  find_package(Tandem REQUIRED)
endif()
find_package(CLI11 2 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)

add_executable(tandem_cli arguments.cpp main.cpp outputs.cpp signals.cpp terminal.cpp)
set_target_properties(tandem_cli PROPERTIES OUTPUT_NAME tandem)
target_link_libraries(tandem_cli PRIVATE Tandem::tandem CLI11::CLI11 fmt::fmt indicators::indicators)
# It runs once, and optimising its vendors' headers would only slow the build.
target_compile_options(tandem_cli PRIVATE -O0)
install(TARGETS tandem_cli)
