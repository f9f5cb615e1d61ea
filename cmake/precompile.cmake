# Much of a file's time goes into the standard headers, so they are compiled once for the code and once for the tests.
set(standard_headers algorithm array atomic bit charconv chrono cmath cstring deque fstream functional limits map memory
                     mutex numeric optional ranges set span stdexcept string thread unordered_map unordered_set variant
                     vector fmt/core.h)
list(TRANSFORM standard_headers REPLACE ".+" "<\\0>")

# A compiled header serves only the flags that it was made with.
function(kiln_share_headers owner)
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)  # Which for a program is -fPIE.
    target_compile_options(${target} PRIVATE -fPIC)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  endforeach()
  foreach(target IN ITEMS ${owner} ${ARGN})
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    foreach(source IN LISTS sources)
      get_source_file_property(own_flags ${source} COMPILE_OPTIONS)
      if(own_flags)
        set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()

target_precompile_headers(kiln_core PRIVATE ${standard_headers})
kiln_share_headers(kiln_core kiln_library)
if(KILN_COMMAND)
  kiln_share_headers(kiln_core kiln)
endif()

if(KILN_TESTS)
  list(FILTER test_programs INCLUDE REGEX "_tests$")
  target_precompile_headers(kiln_test_support PRIVATE ${standard_headers} <gtest/gtest.h>)
  kiln_share_headers(kiln_test_support ${test_programs})
endif()
