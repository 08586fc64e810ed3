find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(tandem_test_support OBJECT ${support_sources})
tandem_compile_together(tandem_test_support)
target_link_libraries(tandem_test_support PUBLIC tandem tandem_private GTest::gmock rapidcheck)
target_compile_definitions(tandem_test_support PUBLIC TANDEM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests spend their time in the library, so optimising them only slows the build.
target_compile_options(tandem_test_support PUBLIC -O0)

file(GLOB sources CONFIGURE_DEPENDS ptx/*.cpp)
add_library(ptx_emulator OBJECT ${sources})
tandem_compile_together(ptx_emulator)
set_target_properties(ptx_emulator PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(ptx_emulator PRIVATE tandem tandem_private)

# One program for the *_test.cpp files of each folder.
foreach(folder runtime ops graph jit profiler integration)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(${folder}_tests ${sources})
    tandem_compile_together(${folder}_tests)
    target_link_libraries(${folder}_tests PRIVATE tandem_test_support JPEG::JPEG PNG::PNG ZLIB::ZLIB
                                                  nlohmann_json::nlohmann_json)
    gtest_discover_tests(${folder}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                         NO_PRETTY_VALUES)
  endif()
endforeach()

foreach(folder runtime integration)
  target_link_libraries(${folder}_tests PRIVATE OpenMP::OpenMP_CXX)
endforeach()
target_link_libraries(jit_tests PRIVATE ptx_emulator)
find_package(hwy CONFIG REQUIRED)
target_link_libraries(ops_tests PRIVATE hwy::hwy)
# Without AVX-512, oneDNN computes bf16 in f32, and generated loops take other paths.
add_test(NAME avx2.ops COMMAND ops_tests --gtest_filter=*OwnConvolutions*/AVX2)
add_test(NAME avx2.graph COMMAND graph_tests --gtest_filter=Epilogues*:JoinedConvolutions*)
set_tests_properties(avx2.ops avx2.graph PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
# Some of them start the command.
add_dependencies(integration_tests tandem_cli)

# The tests of the readers and of our own kernels, for a short run under the sanitizers.
if(TANDEM_SANITIZE)
  file(GLOB sources CONFIGURE_DEPENDS integration/fuzz_test.cpp integration/borrow_test.cpp
       integration/data/*.cpp integration/formats/*.cpp ops/own_convolution_test.cpp
       ops/attention_test.cpp ops/backend_test.cpp ops/quantize_test.cpp ops/transcendentals_test.cpp
       graph/epilogue_test.cpp graph/joined_convolutions_test.cpp
       profiler/files_test.cpp)
  add_executable(sanitized_core EXCLUDE_FROM_ALL ${sources})
  tandem_compile_together(sanitized_core)
  target_link_libraries(sanitized_core PRIVATE tandem_test_support JPEG::JPEG PNG::PNG ZLIB::ZLIB
                                               nlohmann_json::nlohmann_json hwy::hwy)
endif()

# One library under the names of NVIDIA's. The tests that need a GPU run again on it.
set(simulated_gpu_dir ${PROJECT_BINARY_DIR}/simulated_gpu)
if(TANDEM_HAS_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS simulated_gpu/*.cpp)
  add_library(simulated_gpu MODULE ${sources})
  tandem_compile_together(simulated_gpu)
  target_link_libraries(simulated_gpu PRIVATE ptx_emulator tandem tandem_private)
  target_compile_options(simulated_gpu PRIVATE -O0 ${TANDEM_CUDA_FLAGS})
  file(MAKE_DIRECTORY ${simulated_gpu_dir})
  foreach(name libcuda.so.1 libcudnn.so.9 libcublasLt.so.12 libcublasLt.so.13 libnccl.so.2
          libcupti.so.12 libcupti.so.13)
    file(CREATE_LINK ../lib/libsimulated_gpu.so ${simulated_gpu_dir}/${name} SYMBOLIC)
  endforeach()
  add_library(idle_driver MODULE simulated_gpu/idle/driver.cpp)
  target_compile_options(idle_driver PRIVATE ${TANDEM_CUDA_FLAGS})
  set_target_properties(idle_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${simulated_gpu_dir}/idle)
  foreach(folder ops integration)
    add_test(NAME simulated_gpu.${folder} COMMAND ${folder}_tests --gtest_filter=*Gpu*)
    set_tests_properties(simulated_gpu.${folder} PROPERTIES FAIL_REGULAR_EXPRESSION SKIPPED
      ENVIRONMENT TANDEM_CUDA_LIBRARY_PATH=${simulated_gpu_dir})
  endforeach()
endif()

foreach(probe op_probe command_probe)
  add_executable(${probe} e2e/${probe}.cpp)
  target_link_libraries(${probe} PRIVATE Tandem::tandem nlohmann_json::nlohmann_json)
  target_compile_options(${probe} PRIVATE -O0)
endforeach()
add_library(dlpack_probe MODULE e2e/dlpack_probe.cpp)
target_link_libraries(dlpack_probe PRIVATE Tandem::tandem)
add_executable(forward_backward bench/forward_backward.cpp)
target_link_libraries(forward_backward PRIVATE Tandem::tandem)
add_executable(loader_epochs bench/loader_epochs.cpp)
target_link_libraries(loader_epochs PRIVATE tandem tandem_private)
add_executable(image_probe e2e/image_probe.cpp)
target_link_libraries(image_probe PRIVATE tandem tandem_private)
target_compile_options(image_probe PRIVATE -O0)

add_executable(overrun_probe e2e/overrun_probe.cpp)
target_link_libraries(overrun_probe PRIVATE tandem tandem_private)
target_compile_options(overrun_probe PRIVATE -O0)

# One test for each pytest file. The Python is looked up as the test runs, so the build needs none.
function(tandem_add_pytests folder python)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/test_*.py)
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    string(REPLACE "test_" "${folder}." name ${name})
    add_test(NAME ${name} COMMAND sh -c [[
      python=$(printenv "$1") || { echo "skipped: $1 is not set"; exit 77; }
      exec "$python" -B -m pytest -q -rs -p no:cacheprovider "$0"]] ${file} ${python})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77
      ENVIRONMENT "TANDEM_BINARY=$<TARGET_FILE:tandem_cli>;TANDEM_PTXAS=${TANDEM_PTXAS}")
  endforeach()
endfunction()
tandem_add_pytests(e2e TANDEM_PYTHON)
# That one has the wheel installed.
tandem_add_pytests(python TANDEM_PACKAGED_PYTHON)
set_tests_properties(python.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "PyTorch sees no GPU")

# The longest start first, so that no core waits for them at the end.
set_tests_properties(e2e.simulated_gpu e2e.gpu_faults e2e.sweep e2e.onnx_models e2e.valgrind PROPERTIES COST 100)
# Valgrind cannot run a sanitized program, nor Python load a sanitized library.
set_tests_properties(e2e.valgrind e2e.dlpack PROPERTIES DISABLED ${TANDEM_SANITIZE})

add_test(NAME package.install_and_use COMMAND ${CMAKE_COMMAND}
  -DBUILD_DIR=${PROJECT_BINARY_DIR} -DWORK_DIR=${CMAKE_CURRENT_BINARY_DIR}/package
  -DGENERATOR=${CMAKE_GENERATOR} -DMAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
  -DCOMPILER=${CMAKE_CXX_COMPILER} -DDEPENDENCIES=${environment}
  -DFLAGS=$<$<BOOL:${TANDEM_SANITIZE}>:-fsanitize=address,undefined>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/package/install_and_use.cmake)
set_tests_properties(package.install_and_use PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")
# These build nothing by default. They give the linter the examples' compile commands.
foreach(example example embed)
  add_executable(package_${example} EXCLUDE_FROM_ALL package/${example}.cpp)
  target_link_libraries(package_${example} PRIVATE Tandem::tandem)
endforeach()
