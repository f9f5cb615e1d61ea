// The part of NVRTC's API that Kiln uses, and the choice among its copies.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "backend/cuda/libraries.h"

namespace kiln::cuda {

// Member, symbol, parameters. Each returns 0 for success.
// clang-format off
#define KILN_NVRTC_FUNCTIONS(X) \
  X(version, nvrtcVersion, int* major, int* minor) \
  X(count_architectures, nvrtcGetNumSupportedArchs, int* count) \
  X(list_architectures, nvrtcGetSupportedArchs, int* architectures) \
  X(create_program, nvrtcCreateProgram, void** program, const char* source, const char* name, int header_count, \
    const char* const* headers, const char* const* header_names) \
  X(destroy_program, nvrtcDestroyProgram, void** program) \
  X(compile_program, nvrtcCompileProgram, void* program, int option_count, const char* const* options) \
  X(get_log_size, nvrtcGetProgramLogSize, void* program, size_t* bytes) \
  X(get_log, nvrtcGetProgramLog, void* program, char* log) \
  X(get_cubin_size, nvrtcGetCUBINSize, void* program, size_t* bytes) \
  X(get_cubin, nvrtcGetCUBIN, void* program, char* cubin)
// clang-format on

struct Nvrtc {
#define KILN_DECLARE(member, symbol, ...) int (*member)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  KILN_NVRTC_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
  Copy copy;
  std::string release;  ///< "12.8"
  std::vector<int> architectures;
};

/// The first copy that suits the driver, opens, and knows this compute capability. Fails with what to install.
const Nvrtc& nvrtc_for(int sm);

}  // namespace kiln::cuda
