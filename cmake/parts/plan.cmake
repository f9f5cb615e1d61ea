# The plan's metadata is read and written by code that flatc makes from its schema.
find_program(FLATC flatc REQUIRED)
set(plan_schema ${PROJECT_SOURCE_DIR}/src/plan/schema.fbs)
set(plan_header ${CMAKE_BINARY_DIR}/generated/plan/schema_generated.h)
add_custom_command(
  OUTPUT ${plan_header}
  COMMAND ${FLATC} --cpp --scoped-enums --gen-object-api -o ${CMAKE_BINARY_DIR}/generated/plan ${plan_schema}
  DEPENDS ${plan_schema}
  VERBATIM)
target_sources(kiln_core PRIVATE ${plan_header})

set_source_files_properties(tests/plan/plan_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS STORED_PLANS="${PROJECT_SOURCE_DIR}/tests/plan/stored")
