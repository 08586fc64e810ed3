include(${CMAKE_CURRENT_LIST_DIR}/TandemTargets.cmake)

# A process holds one C++ runtime, which must be as new as the compiler that built Tandem. Where the
# program's compiler has an older one, the program links to Tandem's.
function(tandem_link_newer_runtime)
  get_target_property(library Tandem::tandem LOCATION)
  cmake_path(REPLACE_FILENAME library tandem OUTPUT_VARIABLE folder)
  if(NOT EXISTS ${folder}/libstdc++.so.6)
    return()
  endif()
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
                  OUTPUT_VARIABLE theirs OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH "${theirs}" theirs)
  file(REAL_PATH ${folder}/libstdc++.so.6 ours)
  string(REGEX MATCH "[0-9][0-9.]*$" their_version "${theirs}")
  string(REGEX MATCH "[0-9][0-9.]*$" our_version "${ours}")
  if(their_version VERSION_LESS our_version)
    set_property(TARGET Tandem::tandem APPEND PROPERTY INTERFACE_LINK_LIBRARIES
                 ${folder}/libstdc++.so.6 ${folder}/libgcc_s.so.1)
    # A program that needs neither itself would otherwise find the system's first.
    set_property(TARGET Tandem::tandem APPEND PROPERTY INTERFACE_LINK_OPTIONS LINKER:--no-as-needed)
  endif()
endfunction()
tandem_link_newer_runtime()
