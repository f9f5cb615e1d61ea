// NVRTC, found and opened on first use.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace kiln::cuda {

struct SourceFile {
  const char* name;
  const char* text;
};

/// A cubin for `architecture`. Threads may call it at once. Fails with what to install if there is no NVRTC that
/// suits, and with the compiler's log if the source is wrong.
Blob compile_cubin(const std::string& source, const std::vector<SourceFile>& headers, const std::string& architecture);

}  // namespace kiln::cuda
