set_source_files_properties(tests/import/operator_docs_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            KILN_OPERATOR_DOCS="${PROJECT_SOURCE_DIR}/docs/operators.md")
add_custom_target(operator_docs COMMAND ${CMAKE_COMMAND} -E env KILN_REWRITE_DOCS=1 $<TARGET_FILE:import_tests>
                                        --gtest_filter=OperatorDocs.* VERBATIM DEPENDS import_tests)
