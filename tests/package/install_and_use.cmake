# Packs Tandem with CPack, unpacks it elsewhere, and uses it as a stranger would: the command and the package.
function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY
                  ECHO_OUTPUT_VARIABLE WORKING_DIRECTORY ${WORK_DIR})
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect pattern)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "the output does not match ${pattern}")
  endif()
  set(matched "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

set(prefix ${WORK_DIR}/prefix)
set(ENV{TANDEM_CACHE_DIR} ${WORK_DIR}/cache)
unset(ENV{LD_LIBRARY_PATH})
file(REMOVE_RECURSE ${WORK_DIR})
file(MAKE_DIRECTORY ${WORK_DIR})
run(${CMAKE_CPACK_COMMAND} --config ${BUILD_DIR}/CPackConfig.cmake -B ${WORK_DIR}/staging)
file(GLOB archive ${WORK_DIR}/staging/*.tar.gz)
file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${WORK_DIR}/unpacked)
file(GLOB unpacked ${WORK_DIR}/unpacked/*)
file(RENAME ${unpacked} ${prefix})
file(REMOVE_RECURSE ${WORK_DIR}/staging)

# Each library must be the archive's or the system's, or another machine would lack it.
run(ldd ${prefix}/bin/tandem)
string(REPLACE "=> ${prefix}/" "" others "${output}")
string(REGEX REPLACE "=> (/usr)?/lib" "" others "${others}")
if(others MATCHES "=> [^\n]*")
  message(FATAL_ERROR "the archive lacks a library: ${CMAKE_MATCH_0}")
endif()

run(${prefix}/bin/tandem --model resnet50 -b 2 --image-size 32 --opt-level 3 --run-iter 1)
expect("Wall time per iter [0-9]+ ms")

# The manual's links lead to files in the archive.
set(doc_dir ${prefix}/share/doc/Tandem)
file(GLOB pages ${doc_dir}/*.md ${doc_dir}/docs/*.md)
set(links "")
foreach(page IN LISTS pages)
  file(READ ${page} text)
  cmake_path(GET page PARENT_PATH folder)
  while(text MATCHES "\\]\\(([^)# ]*)[^) ]*\\)(.*)")
    set(text "${CMAKE_MATCH_2}")
    list(APPEND links "${folder}/${CMAKE_MATCH_1}")
  endwhile()
endforeach()
list(FILTER links EXCLUDE REGEX "https?:")
# And it has the notices of what is copied in, linked in and embedded.
foreach(file IN LISTS links ITEMS ${doc_dir}/docs/diff.png ${doc_dir}/tests/package/example.cpp
        ${doc_dir}/third-party/onednn/LICENSE ${doc_dir}/third-party/mlir ${doc_dir}/third-party/plotly)
  if(NOT EXISTS ${file})
    message(FATAL_ERROR "the archive lacks ${file}")
  endif()
endforeach()

function(build source compiler prefixes)
  file(REMOVE_RECURSE ${WORK_DIR}/build)
  set(ENV{CMAKE_PREFIX_PATH} ${prefixes})
  run(${CMAKE_COMMAND} -S ${source} -B ${WORK_DIR}/build -G ${GENERATOR}
      -DCMAKE_MAKE_PROGRAM=${MAKE_PROGRAM} -DCMAKE_CXX_COMPILER=${compiler} -DCMAKE_CXX_FLAGS=${FLAGS})
  run(${CMAKE_COMMAND} --build ${WORK_DIR}/build)
endfunction()

# Away from the source tree, the command can reach no header but the installed ones.
file(COPY ${CMAKE_CURRENT_LIST_DIR}/../../integration/command DESTINATION ${WORK_DIR})
build(${WORK_DIR}/command ${COMPILER} ${prefix}:${DEPENDENCIES})
run(${WORK_DIR}/build/tandem plan --model resnet18 --device cpu)
expect("Planned +[0-9]")

function(use_with compiler)
  build(${CMAKE_CURRENT_LIST_DIR} ${compiler} ${prefix})
  # Without recompute, its tensors would take more than their budget of 12 MiB.
  run(${WORK_DIR}/build/embed ${CMAKE_CURRENT_LIST_DIR}/classifier.onnx)
  expect("loss [12]\\.[0-9]+ -> 0\\.0[0-9]+, in (9|1[01])\\.[0-9] MiB")
  run(${prefix}/bin/tandem profile profile.json --aggregate-by phase --top 0)
  expect("recompute")
  run(${WORK_DIR}/build/example)
  # Both start from the same loss, near log(4), and learn the four images.
  expect("eager: loss (1\\.[0-9]+) -> 0\\.0")
  expect("static: loss ${matched} -> 0\\.0")
endfunction()

use_with(${COMPILER})
# A sanitized library needs its own compiler's runtime.
if(EXISTS /usr/bin/g++ AND NOT FLAGS)
  use_with(/usr/bin/g++)
else()
  message("skipped: the system's g++")
endif()
file(REMOVE_RECURSE ${WORK_DIR})
