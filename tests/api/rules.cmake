# These tests see Kiln as its users do: through the public headers and the shared library.
add_executable(c_program_test EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/c_program.c)
set_target_properties(c_program_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_program_test PRIVATE -pedantic-errors)
target_link_libraries(c_program_test PRIVATE kiln_library)
add_test(NAME c_program COMMAND c_program_test)
list(APPEND test_programs c_program_test)

target_link_libraries(api_tests PRIVATE kiln_library)
target_compile_definitions(api_tests PRIVATE KILN_DIGITS="examples/digits/digits.onnx")
set_tests_properties(api PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
