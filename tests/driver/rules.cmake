# A stand-in for the driver, which tests name in KILN_CUDA_PATH.
add_library(mock_cuda SHARED EXCLUDE_FROM_ALL tests/driver/mock/defaults.cpp tests/driver/mock/mock.cpp)
target_include_directories(mock_cuda PRIVATE src)
target_compile_options(mock_cuda PRIVATE -O0 -Wno-unused-parameter)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin/mock)
add_dependencies(driver_tests mock_cuda)

# Where there is a toolkit, our declarations are checked against its headers.
find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(driver_tests SYSTEM PRIVATE ${CUDA_HEADERS})
endif()
