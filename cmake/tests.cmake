# One program for each folder of tests/ that holds *_test.cpp files: bin/core_tests, bin/graph_tests, and so on.
if(CMAKE_CROSSCOMPILING)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)  # The packaged library is for this machine.
else()
  find_package(GTest REQUIRED)
endif()
enable_testing()

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.cpp)
add_library(kiln_test_support STATIC ${support_sources})
target_include_directories(kiln_test_support PUBLIC tests)
target_link_libraries(kiln_test_support PUBLIC kiln_core GTest::gtest)
target_compile_options(kiln_test_support PUBLIC -O0)  # Tests compile three times as fast.

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/*)
foreach(folder IN LISTS folders)
  file(GLOB tests CONFIGURE_DEPENDS tests/${folder}/*_test.cpp)
  if(tests)
    file(GLOB sources CONFIGURE_DEPENDS tests/${folder}/*.cpp)
    add_executable(${folder}_tests EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(${folder}_tests PRIVATE kiln_test_support GTest::gtest_main)
    add_test(NAME ${folder} COMMAND ${folder}_tests)
    list(APPEND test_programs ${folder}_tests)
    include(tests/${folder}/rules.cmake OPTIONAL)
  endif()
endforeach()

# What the fuzzer, which is in Python, builds and runs its models with.
add_executable(fuzz_server EXCLUDE_FROM_ALL tests/fuzz/server.cpp tests/fuzz/shake.cpp)
target_link_libraries(fuzz_server PRIVATE kiln_core)

# libFuzzer on the readers. It links only in the build that `make fuzz` configures.
add_executable(fuzz_readers EXCLUDE_FROM_ALL tests/readers/fuzzer.cpp cli/numpy.cpp cli/zip.cpp)
target_link_libraries(fuzz_readers PRIVATE kiln_core z)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)

# A diff with faults planted in Kiln itself, for the Python tests and the benchmark.
add_executable(planted_diff EXCLUDE_FROM_ALL tests/diagnose/program/main.cpp tests/diagnose/planting.cpp)
target_include_directories(planted_diff PRIVATE tests)
target_link_libraries(planted_diff PRIVATE kiln_core)

add_custom_target(tests DEPENDS ${test_programs} fuzz_server planted_diff)

# The programs written for TensorRT, over a stand-in for the CUDA runtime.
add_library(stand_in_runtime STATIC EXCLUDE_FROM_ALL tests/compat/runtime.cpp)
set_target_properties(stand_in_runtime PROPERTIES CXX_STANDARD 11)
target_include_directories(stand_in_runtime PUBLIC tests/compat)
target_link_libraries(stand_in_runtime PUBLIC kiln_tensorrt)
target_link_options(stand_in_runtime INTERFACE LINKER:--wrap=kiln_register_plugin)
function(kiln_tensorrt_program name source generation standard)
  add_executable(${name} EXCLUDE_FROM_ALL examples/tensorrt/${source}.cpp)
  target_link_libraries(${name} PRIVATE stand_in_runtime)
  target_compile_definitions(${name} PRIVATE KILN_TENSORRT_MAJOR=${generation})
  target_compile_options(${name} PRIVATE -O0 -pedantic-errors)
  set_target_properties(${name} PROPERTIES CXX_STANDARD ${standard})
  add_dependencies(tests ${name})
endfunction()
kiln_tensorrt_program(bindings_8 bindings 8 11)
kiln_tensorrt_program(bindings_10 bindings 10 11)
kiln_tensorrt_program(tensors_10 tensors 10 17)

# Libraries of plugins for the Python tests: the one to use, a later version of it, and one for another ABI.
foreach(kind IN ITEMS assorted later other_abi)
  add_library(${kind}_plugins MODULE EXCLUDE_FROM_ALL tests/python/plugins/assorted.cpp)
  target_include_directories(${kind}_plugins PRIVATE include)
  target_compile_options(${kind}_plugins PRIVATE -O0)
  add_dependencies(tests ${kind}_plugins)
endforeach()
target_compile_definitions(later_plugins PRIVATE VERSION=2)
target_compile_definitions(other_abi_plugins PRIVATE OTHER_ABI)
