# Installs the licence of each conda package whose code the installation holds.
set(compiled_in cli11 dlpack flatbuffers indicators libboost-headers llvmdev mlir nlohmann_json plotly valgrind)
file(GLOB libraries RELATIVE $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${own_libraries}
     $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${own_libraries}/*)
set(notices ${CMAKE_INSTALL_PREFIX}/${doc_dir}/third-party)
set(index "")

file(GLOB records ${environment}/conda-meta/*.json)
foreach(record IN LISTS records)
  string(REGEX MATCH "([^/]*)-([^-]*)-[^-]*$" ignored ${record})
  set(name ${CMAKE_MATCH_1})
  set(version ${CMAKE_MATCH_2})
  file(READ ${record} facts)
  list(FIND compiled_in ${name} place)
  foreach(library IN LISTS libraries)
    if(place EQUAL -1)
      string(FIND "${facts}" "\"lib/${library}\"" place)
    endif()
  endforeach()
  if(place EQUAL -1)
    continue()
  endif()

  string(JSON licence GET "${facts}" license)
  string(APPEND index "${name} ${version}: ${licence}\n")
  # Most packages keep their licence only in conda's cache. GCC's install theirs.
  string(JSON unpacked GET "${facts}" link source)
  file(GLOB texts ${unpacked}/info/licenses/* ${unpacked}/share/licenses/*)
  if(texts)
    file(INSTALL ${texts} DESTINATION ${notices}/${name})
  else()
    message(WARNING "${unpacked} has no licence text, so the installation only names it")
  endif()
endforeach()

if(index)
  file(WRITE $ENV{DESTDIR}${notices}/README.txt
       "Tandem holds code of these packages, as conda-forge builds them. Their sources and recipes\n"
       "are at conda-forge, and each folder here has a package's licence.\n\n${index}")
endif()
