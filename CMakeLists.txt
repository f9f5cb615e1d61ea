cmake_minimum_required(VERSION 3.25)
project(kiln VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "An inference optimizer and runtime for NVIDIA GPUs and CPUs")

option(KILN_COMMAND "Build the command, which needs libjpeg, libpng and zlib as archives" ON)
option(KILN_TESTS "Build the tests" ON)
option(KILN_PRECOMPILE "Compile the standard headers once, which shortens a clean build" OFF)
option(KILN_BATCH "Compile the files of a folder together, which shortens a clean build" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-restrict)  # g++ 12 misreads std::string.

# No archive is installed, so they only point at their objects, and are indexed once.
set(CMAKE_CXX_ARCHIVE_CREATE "<CMAKE_AR> qcsT <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")

find_program(CCACHE ccache)
if(CCACHE)
  set(cache_settings CCACHE_BASEDIR=${CMAKE_SOURCE_DIR})
  if(KILN_PRECOMPILE)
    list(APPEND cache_settings CCACHE_SLOPPINESS=pch_defines,time_macros)  # Else ccache passes such files by.
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env ${cache_settings} ${CCACHE})
endif()
find_package(Threads REQUIRED)

# Everything below the C ABI. The library, the command and the tests all link it.
add_library(kiln_core STATIC)
target_include_directories(kiln_core PUBLIC src include ${CMAKE_BINARY_DIR}/generated)
target_link_libraries(kiln_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Adds the .cpp files directly inside each folder of src/.
function(kiln_sources)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
    target_sources(kiln_core PRIVATE ${sources})
  endforeach()
endfunction()

# The name of the folders that hold what only this system needs.
if(WIN32)
  set(system windows)
  include(cmake/windows.cmake)
else()
  set(system posix)
endif()

kiln_sources(core core/${system} graph plugin reference import import/darknet import/fallback import/onnx import/tensorflow optimize
             optimize/rules optimize/lowering backend plan compile runtime image diagnose)

# Parts with build rules of their own.
file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()

if(KILN_TESTS)
  include(cmake/tests.cmake)
endif()
if(KILN_BATCH)
  include(cmake/batches.cmake)
endif()
if(KILN_PRECOMPILE)
  include(cmake/precompile.cmake)
endif()
