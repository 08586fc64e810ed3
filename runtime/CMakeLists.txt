tandem_add_schema(. disk_cache)
tandem_add_part(tandem_runtime LINK OpenMP::OpenMP_CXX flatbuffers::flatbuffers ZLIB::ZLIB)

find_path(TANDEM_VALGRIND_DIR valgrind/memcheck.h REQUIRED)
# Optimising would merge the two functions whose names tell massif's tensors apart.
set_source_files_properties(valgrind.cpp PROPERTIES
  COMPILE_OPTIONS "-O0;-idirafter${TANDEM_VALGRIND_DIR}")

find_path(TANDEM_UCC_DIR ucc/api/ucc.h REQUIRED)
find_library(TANDEM_UCC_LIBRARY libucc.so.1 REQUIRED)
set_source_files_properties(collectives/ucc_team.cpp collectives/ucc_communicator.cpp PROPERTIES
  COMPILE_OPTIONS -idirafter${TANDEM_UCC_DIR}
  COMPILE_DEFINITIONS TANDEM_UCC_LIBRARY="${TANDEM_UCC_LIBRARY}")
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS TANDEM_VERSION="${PROJECT_VERSION}")
