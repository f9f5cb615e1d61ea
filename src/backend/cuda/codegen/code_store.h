// Compiles and loads each distinct source once.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/codegen/module.h"

namespace kiln::cuda {

/// Threads may share it.
class CodeStore {
 public:
  explicit CodeStore(std::string architecture) : architecture_(std::move(architecture)) {}

  std::string key_of(const std::string& source) const;
  /// `instance` is as for `compile_cubin`.
  Blob code_for(const std::string& source, size_t instance = 0);
  /// For sources by their keys. Those that are new compile in parallel.
  Code code_for_all(const std::map<std::string, std::string>& sources, const Log& log);
  void adopt(const Code& code);
  /// In the current context. Kernels of one source share it.
  std::shared_ptr<const Module> module_for(const Recipe& recipe);

 private:
  std::optional<Blob> find_code(const std::string& key);
  void compile_in_parallel(const std::vector<const std::string*>& sources, const Log& log);

  std::string architecture_;
  std::mutex mutex_;
  Code code_;
  std::map<std::string, std::weak_ptr<const Module>> modules_;
};

}  // namespace kiln::cuda
