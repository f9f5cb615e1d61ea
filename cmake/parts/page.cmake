# The page behind --html. The command embeds it, and the Python package fills a copy for PyTorch modules.
if(NOT KILN_COMMAND)
  return()
endif()

file(GLOB page_files CONFIGURE_DEPENDS cli/page/*)
set(blank_page ${CMAKE_BINARY_DIR}/python/kilnrt/_page.html)
set(embedded ${CMAKE_BINARY_DIR}/generated/blank_page.cpp)
add_custom_command(
  OUTPUT ${embedded} ${blank_page}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/cli/page -DPAGE=${blank_page} -DSOURCE=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_page.cmake
  DEPENDS ${page_files} cmake/embed_page.cmake)
target_sources(kiln PRIVATE ${embedded})
if(SKBUILD)
  install(FILES ${blank_page} DESTINATION kilnrt COMPONENT python)
endif()
