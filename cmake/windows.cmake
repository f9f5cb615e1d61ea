# What a cross build for Windows needs besides its toolchain file.

# g++ does not align the stack for AVX there.
add_compile_options(-Wa,-muse-unaligned-vector-move)
add_link_options(-static)
target_compile_options(kiln_core PRIVATE -Wa,-muse-unaligned-vector-move)
target_compile_definitions(kiln_core PUBLIC _WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN _FILE_OFFSET_BITS=64)

# The header-only libraries are this machine's, but its other headers must stay out of sight.
set(HIGHWAY_INCLUDE_DIR ${CMAKE_BINARY_DIR}/headers CACHE PATH "")
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/headers)
foreach(name IN ITEMS CLI flatbuffers fmt hwy nlohmann protozero stb xxhash.h)
  file(CREATE_LINK /usr/include/${name} ${CMAKE_BINARY_DIR}/headers/${name} SYMBOLIC)
endforeach()
target_include_directories(kiln_core SYSTEM PUBLIC ${CMAKE_BINARY_DIR}/headers)

# Exports what the C headers declare, and makes an import library in Microsoft's format.
function(kiln_make_dll target)
  set(names "")
  foreach(header IN ITEMS include/kiln/kiln.h include/kiln/plugin.h)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(READ ${PROJECT_SOURCE_DIR}/${header} text)
    string(REGEX MATCHALL "\nKILN_API [^(]+" declarations "${text}")
    list(TRANSFORM declarations REPLACE ".*[ *]" "")
    list(APPEND names ${declarations})
  endforeach()
  list(JOIN names "\n  " lines)
  set(exports ${CMAKE_BINARY_DIR}/kiln.def)
  file(CONFIGURE OUTPUT ${exports} CONTENT "LIBRARY kiln.dll\nEXPORTS\n  ${lines}\n")
  target_sources(${target} PRIVATE ${exports})
  set_target_properties(${target} PROPERTIES PREFIX "")

  find_program(DLLTOOL NAMES llvm-dlltool-19 llvm-dlltool REQUIRED)
  add_custom_command(TARGET ${target} POST_BUILD COMMAND ${DLLTOOL} -m i386:x86-64 -d ${exports} -l kiln.lib)
  install(FILES ${CMAKE_BINARY_DIR}/kiln.lib TYPE LIB)
endfunction()
