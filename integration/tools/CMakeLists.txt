tandem_add_part(tandem_tools LINK nlohmann_json::nlohmann_json)
# They only call and print, and optimising them would only slow the build.
target_compile_options(tandem_tools PRIVATE -O0)
