# The library, with its examples.
kiln_sources(api)

file(GLOB abi_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/api/abi/*.cpp)
set(exports ${PROJECT_SOURCE_DIR}/src/api/abi/exports.map)
add_library(kiln_library SHARED ${abi_sources})
target_link_libraries(kiln_library PRIVATE kiln_core)
target_include_directories(kiln_library INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_options(kiln_library PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(kiln_library PROPERTIES OUTPUT_NAME kiln SOVERSION 0 LINK_DEPENDS ${exports})
set_source_files_properties(src/api/abi/boundary.cpp PROPERTIES COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

# Programs look for the library beside their own folder, so a build can be moved.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
foreach(example IN ITEMS classify detect)
  add_executable(${example} examples/${example}.cpp)
  target_link_libraries(${example} PRIVATE kiln_library m)
  target_compile_options(${example} PRIVATE -O0)
endforeach()

install(TARGETS kiln_library)
install(DIRECTORY include/kiln TYPE INCLUDE)
