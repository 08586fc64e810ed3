# The binding needs only an installed Tandem, so each Python builds it by itself.
cmake_minimum_required(VERSION 3.25)
project(TandemPython LANGUAGES CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(Tandem REQUIRED)

nanobind_add_module(_native native.cpp)
target_link_libraries(_native PRIVATE Tandem::tandem dlpack::dlpack)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/lib/tandem")
install(TARGETS _native DESTINATION .)
