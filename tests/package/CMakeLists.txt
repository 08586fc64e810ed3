cmake_minimum_required(VERSION 3.25)
project(TandemExample LANGUAGES CXX)

find_package(Tandem 0.1 REQUIRED)
foreach(example example embed)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE Tandem::tandem)
endforeach()
