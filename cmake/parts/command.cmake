# The command is one file: it links the core and the decoders statically.
if(NOT KILN_COMMAND)
  return()
endif()

set(archives z)
if(NOT WIN32)
  list(PREPEND archives jpeg png16)
endif()
foreach(name IN LISTS archives)
  find_library(KILN_STATIC_${name} lib${name}.a REQUIRED)
  list(APPEND decoders ${KILN_STATIC_${name}})
endforeach()
file(GLOB command_sources CONFIGURE_DEPENDS cli/*.cpp cli/${system}/*.cpp)
file(GLOB trtexec_sources CONFIGURE_DEPENDS cli/trtexec/*.cpp)
add_executable(kiln ${command_sources} ${trtexec_sources})
target_link_libraries(kiln PRIVATE kiln_core ${decoders})
set_source_files_properties(cli/main.cpp cli/doctor.cpp PROPERTIES COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
set_source_files_properties(cli/main.cpp cli/json.cpp cli/inspect.cpp cli/bench.cpp cli/run.cpp cli/answers.cpp
                            cli/detections.cpp cli/folder.cpp cli/layers.cpp cli/page.cpp cli/diff.cpp
                            cli/diff_report.cpp cli/posix/providers.cpp cli/inspect_plan.cpp cli/samples.cpp
                            cli/profile.cpp ${trtexec_sources} PROPERTIES
                            COMPILE_OPTIONS -O0)  # Nothing in them takes time, except compiling.
if(WIN32)
  target_link_options(kiln PRIVATE -municode LINKER:--stack,8388608)  # As much stack as on Linux.
endif()

install(TARGETS kiln)
