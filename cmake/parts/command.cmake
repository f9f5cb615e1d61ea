# The command is one file: it links the core and the decoders statically.
if(NOT KILN_COMMAND)
  return()
endif()

foreach(name IN ITEMS jpeg png16 z)
  find_library(KILN_STATIC_${name} lib${name}.a REQUIRED)
  list(APPEND decoders ${KILN_STATIC_${name}})
endforeach()
file(GLOB command_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.cpp)
add_executable(kiln ${command_sources})
target_link_libraries(kiln PRIVATE kiln_core ${decoders})
set_source_files_properties(cli/main.cpp cli/doctor.cpp PROPERTIES COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
set_source_files_properties(cli/main.cpp cli/json.cpp cli/inspect.cpp cli/bench.cpp cli/run.cpp cli/answers.cpp
                            cli/detections.cpp cli/folder.cpp cli/layers.cpp cli/page.cpp cli/diff.cpp
                            cli/diff_report.cpp cli/providers.cpp cli/inspect_plan.cpp cli/samples.cpp PROPERTIES
                            COMPILE_OPTIONS -O0)  # Nothing in them takes time, except compiling.

install(TARGETS kiln)
