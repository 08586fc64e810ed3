find_path(TANDEM_LEPTONICA_DIR leptonica/allheaders.h REQUIRED)
find_library(TANDEM_LEPTONICA_LIBRARY NAMES leptonica lept REQUIRED)
find_library(TANDEM_WEBP_DEMUX_LIBRARY webpdemux REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF 4.5 MODULE REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)

find_package(ONNX 1.18 CONFIG REQUIRED)
tandem_add_schema(importers model_file)
tandem_add_part(tandem_integration EXCLUDE "(command|python|tools)"
  LINK ${TANDEM_LEPTONICA_LIBRARY} ${TANDEM_WEBP_DEMUX_LIBRARY} JPEG::JPEG PNG::PNG TIFF::TIFF ZLIB::ZLIB
       nlohmann_json::nlohmann_json flatbuffers::flatbuffers ONNX::onnx ONNX::onnx_proto
       protobuf::libprotobuf)
set_source_files_properties(data/decoding/pix.cpp data/decoding/readers.cpp data/decoding/tiff.cpp
  PROPERTIES COMPILE_OPTIONS -idirafter${TANDEM_LEPTONICA_DIR})
tandem_embed(harness/sweep_page.js)
set_source_files_properties(process/shell_words.cpp PROPERTIES
  COMPILE_OPTIONS "-O0;-idirafter${TANDEM_BOOST_DIR}")
# At -O2, GCC leaves loops of unknown length scalar.
set_source_files_properties(data/resize.cpp PROPERTIES COMPILE_OPTIONS -O3)

# These run once, and optimising their vendor headers would only slow the build.
set_source_files_properties(harness/sweep_folder.cpp harness/sweep_views.cpp harness/compile_log.cpp
  process/turn_messages.cpp training/checkpoint.cpp training/class_names.cpp training/flags.cpp
  training/loss_flags.cpp training/update_flags.cpp training/report.cpp importers/onnx_writer.cpp
  importers/onnx_branches.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_subdirectory(tools)
add_subdirectory(command)
