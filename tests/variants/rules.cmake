target_sources(variants_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/import/model_writer.cpp)
target_link_libraries(variants_tests PRIVATE kiln_library)
