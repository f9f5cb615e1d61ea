# Kiln's own CUDA kernels. NVRTC compiles them on the user's machine, so their sources are embedded as text.
kiln_sources(backend/cuda/codegen)

file(GLOB kernel_files CONFIGURE_DEPENDS src/backend/cuda/kernels/*.cuh src/backend/cuda/codegen/* src/backend/frame.h)
set(embedded ${CMAKE_BINARY_DIR}/generated/kernel_templates.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/src/backend/cuda -DOUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake
  DEPENDS ${kernel_files} cmake/embed_kernels.cmake)
target_sources(kiln_core PRIVATE ${embedded})
