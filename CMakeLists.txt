cmake_minimum_required(VERSION 3.25)
project(Tandem VERSION 0.1.0 LANGUAGES C CXX)
if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()

option(TANDEM_TESTS "Build the tests" ON)
option(TANDEM_SANITIZE "Build with ASan and UBSan" OFF)
option(TANDEM_UNITY "Compile the sources of a folder several at a time" ON)
option(TANDEM_CUDA "Build the CUDA back end, if a toolkit with cuDNN is found" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
# An installation holds the libraries that it was built with, so it runs wherever it is moved.
set(own_libraries ${CMAKE_INSTALL_LIBDIR}/tandem)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};$ORIGIN/../${own_libraries}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

find_package(fmt CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
include(runtime/cuda/find_toolkit.cmake)
# The libraries come from the environment that holds fmt.
cmake_path(SET environment NORMALIZE ${fmt_DIR}/../../..)

# Contracting a * b + c into one rounding would make fused and unfused results differ.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
                    -ffp-contract=off -fno-math-errno)
if(TANDEM_SANITIZE)
  add_compile_options(-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS -Wno-maybe-uninitialized)
  add_link_options(-fsanitize=address,undefined)
endif()

# What code inside the project compiles against: private headers as well as installed ones.
add_library(tandem_private INTERFACE)
target_include_directories(tandem_private INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
target_link_libraries(tandem_private INTERFACE fmt::fmt dlpack::dlpack Threads::Threads)

add_library(tandem SHARED)
add_library(Tandem::tandem ALIAS tandem)
set_target_properties(tandem PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(tandem PUBLIC cxx_std_20)
target_include_directories(tandem INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# A cross linker, as conda's is, ignores the run path when it looks for a library's libraries.
target_link_options(tandem INTERFACE
  $<INSTALL_INTERFACE:LINKER:-rpath-link=$<INSTALL_PREFIX>/${own_libraries}>)
add_custom_target(tandem_generated)

# Most of a source's time goes to headers and templates that its neighbours use too, so those of a
# folder are compiled together. Their private names must therefore differ. A source with options of
# its own stays alone, and so does one that APART matches.
function(tandem_compile_together target)
  cmake_parse_arguments(UNITY "" "APART" "" ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TANDEM_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  if(UNITY_APART)
    list(FILTER sources EXCLUDE REGEX ${UNITY_APART})
  endif()
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH seen_in_${folder} count)
    list(APPEND seen_in_${folder} ${source})
    math(EXPR group "${count} / 10")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${group})
  endforeach()
endfunction()

# Makes the current folder's sources, less those under EXCLUDE, a part of the library.
function(tandem_add_part name)
  cmake_parse_arguments(PART "" "EXCLUDE;APART" "LINK" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(PART_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "/${PART_EXCLUDE}/[^/]*$")
  endif()
  tandem_select_cuda_sources(sources)
  add_library(${name} OBJECT ${sources})
  tandem_compile_together(${name} APART ${PART_APART})
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  target_link_libraries(${name} PRIVATE tandem_private ${PART_LINK})
  add_dependencies(${name} tandem_generated)
  target_link_libraries(tandem PRIVATE $<BUILD_INTERFACE:${name}>)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(tandem_private INTERFACE include)
    target_include_directories(tandem INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()

# Generates FOLDER/NAME_generated.h from FOLDER/NAME.fbs, below the current folder.
function(tandem_add_schema folder name)
  set(schema ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/${name}.fbs)
  cmake_path(SET header NORMALIZE ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${name}_generated.h)
  add_custom_command(OUTPUT ${header} DEPENDS ${schema}
    COMMAND flatbuffers::flatc --cpp --cpp-std c++17 -o ${CMAKE_CURRENT_BINARY_DIR}/${folder} ${schema})
  add_custom_target(tandem_schema_${name} DEPENDS ${header})
  add_dependencies(tandem_generated tandem_schema_${name})
endfunction()

# Sets OUTPUT to a hash of the files that the patterns match, and keeps it current.
function(tandem_hash_sources output)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  foreach(source IN LISTS sources)
    file(SHA256 ${source} file_hash)
    string(SHA256 hash "${hash}${file_hash}")
  endforeach()
  set(${output} ${hash} PARENT_SCOPE)
endfunction()

# Lets a source include "FOLDER/NAME.inc", which is the file's text as a string literal.
function(tandem_embed)
  foreach(file ${ARGN})
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
    file(WRITE ${stem}.new "R\"tandem(${text})tandem\"\n")
    file(COPY_FILE ${stem}.new ${stem}.inc ONLY_IF_DIFFERENT)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
endfunction()

add_subdirectory(runtime)
add_subdirectory(ops)
add_subdirectory(graph)
add_subdirectory(jit)
add_subdirectory(profiler)
add_subdirectory(integration)
if(TANDEM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Tandem)
install(TARGETS tandem EXPORT Tandem RUNTIME_DEPENDENCY_SET needed)
# What the system's own folders hold, such as the C library, stays the machine's.
install(RUNTIME_DEPENDENCY_SET needed DESTINATION ${own_libraries}
        POST_EXCLUDE_REGEXES "^(/usr)?/lib(32|64)?/")
install(EXPORT Tandem NAMESPACE Tandem:: FILE TandemTargets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(TandemConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES package/TandemConfig.cmake ${PROJECT_BINARY_DIR}/TandemConfigVersion.cmake
        DESTINATION ${package_dir})
install(CODE "
  cmake_policy(VERSION 3.25)
  set(source [[${PROJECT_SOURCE_DIR}]])
  set(environment [[${environment}]])
  set(doc_dir [[${CMAKE_INSTALL_DOCDIR}]])
  set(own_libraries [[${own_libraries}]])")
install(SCRIPT package/install_docs.cmake SCRIPT package/install_notices.cmake)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME tandem-${PROJECT_VERSION}-linux-x86_64)
include(CPack)
