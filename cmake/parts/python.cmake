# The Python package. pip installs it; in a build tree the target `kilnrt` leaves it importable in python/.
set(KILN_PYTHON "" CACHE FILEPATH "A Python with nanobind, to build the package kilnrt for")
if(NOT SKBUILD)
  if(NOT EXISTS "${KILN_PYTHON}")
    return()
  endif()
  set(Python_EXECUTABLE ${KILN_PYTHON})
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_DIR AND NOT SKBUILD)
  message(WARNING "${KILN_PYTHON} has no nanobind, so the Python package is left out")
  return()
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_BINARY_DIR}/python/kilnrt)
nanobind_add_module(kilnrt NB_SUPPRESS_WARNINGS python/native.cpp)
target_link_libraries(kilnrt PRIVATE kiln_library)
set_target_properties(kilnrt PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # Not ours to lint.

if(SKBUILD)
  install(TARGETS kilnrt DESTINATION kilnrt COMPONENT python)
  install(TARGETS kiln_library LIBRARY DESTINATION kilnrt COMPONENT python NAMELINK_SKIP)
  install(TARGETS kiln DESTINATION kilnrt COMPONENT python)
else()
  set_target_properties(kilnrt PROPERTIES EXCLUDE_FROM_ALL ON)
  # Links, so that an edit needs no build.
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/kilnrt python/kilnrt/*)
  list(REMOVE_ITEM modules __pycache__)
  file(MAKE_DIRECTORY ${package})
  foreach(module IN LISTS modules)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/kilnrt/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
