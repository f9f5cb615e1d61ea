# The CPU back end. The sources in simd/ are compiled once for each instruction set, each time into its own namespace.
kiln_sources(backend/cpu)

find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
file(GLOB simd_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cpu/simd/*.cpp)

function(kiln_instruction_set name highway_target)
  add_library(kiln_${name} OBJECT ${simd_sources})
  target_include_directories(kiln_${name} PRIVATE src)
  target_include_directories(kiln_${name} SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
  target_compile_definitions(kiln_${name} PRIVATE KILN_ISA=${name} KILN_HIGHWAY_TARGET=${highway_target}
                                                  HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES)
  # Optimised in every build: else the linker might keep this set's copy of an inline function for everyone.
  target_compile_options(kiln_${name} PRIVATE -O2 -ffp-contract=off ${ARGN})
  if(CMAKE_CXX_FLAGS MATCHES fuzzer)
    target_compile_options(kiln_${name} PRIVATE -fno-sanitize=all)  # No reader gets here, and it takes minutes a file.
  endif()
  target_sources(kiln_core PRIVATE $<TARGET_OBJECTS:kiln_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  kiln_instruction_set(neon HWY_NEON -march=armv8-a+crypto)
else()
  kiln_instruction_set(avx512 HWY_AVX3 -march=x86-64-v4)
  kiln_instruction_set(avx2 HWY_AVX2 -march=x86-64-v3)
  kiln_instruction_set(sse4 HWY_SSE4 -march=x86-64-v2)
  set_target_properties(kiln_avx2 kiln_sse4 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # Each source is linted once.
endif()

# A digest of the sources, so that cached timings retire when a kernel changes.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cpu/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cpu_sources})
set(cpu_revision "")
foreach(source IN LISTS cpu_sources)
  file(MD5 ${source} source_digest)
  string(MD5 cpu_revision "${cpu_revision}${source_digest}")
endforeach()
set_source_files_properties(src/backend/cpu/device.cpp PROPERTIES COMPILE_DEFINITIONS KILN_CPU_REVISION="${cpu_revision}")
