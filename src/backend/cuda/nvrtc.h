// NVRTC, found and opened on first use.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"

namespace kiln::cuda {

struct SourceFile {
  const char* name;
  const char* text;
};

/// A fault of ours, unless the source is a plugin's.
class CompileError : public Failure {
 public:
  CompileError(std::string_view what, std::string log)
      : Failure(Fault::internal, strf("internal error: {}:\n{}; please report it", what, log)), log_(std::move(log)) {}
  const std::string& log() const { return log_; }

 private:
  std::string log_;
};

/// A cubin for `architecture`. Threads may call it at once. Fails with what to install if there is no NVRTC that
/// suits, and with the compiler's log if the source is wrong.
/// NVRTC parses one program at a time, which keeps about four cores busy. Each `instance` above 0 is a further copy of
/// the library in memory, with a parser of its own; it costs about 100 MB from then on.
Blob compile_cubin(const std::string& source, const std::vector<SourceFile>& headers, const std::string& architecture,
                   size_t instance = 0);

}  // namespace kiln::cuda
