// The tuner's comparison of two results, on the card. See `compare.cuh`.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backend/cuda/codegen/code_store.h"

namespace kiln::cuda {

/// Threads may share it.
class Comparer {
 public:
  Comparer(CodeStore& store, int multiprocessors) : store_(store), multiprocessors_(multiprocessors) {}

  /// In the current context. Waits for the stream.
  std::optional<int64_t> first_mismatch(void* stream, const Comparison& comparison);

 private:
  CodeStore& store_;
  int multiprocessors_;
  std::mutex mutex_;
  std::map<DType, std::shared_ptr<const Module>> modules_;
  std::shared_ptr<void> verdict_;
};

}  // namespace kiln::cuda
