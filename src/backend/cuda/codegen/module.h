// Compiled code on the card, and launches of it.
#pragma once

#include <memory>
#include <string>

#include "backend/cuda/codegen/recipe.h"

namespace kiln::cuda {

/// One kernel, loaded into the context that is current.
class Module {
 public:
  Module(const Blob& cubin, const std::string& entry, int64_t shared_bytes);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  void* function() const { return function_; }

 private:
  void* context_;
  void* module_ = nullptr;
  void* function_ = nullptr;
};

/// `overlaps` says that the code takes part in dependent launch.
std::unique_ptr<Kernel> make_kernel(Recipe recipe, std::shared_ptr<const Module> module, Weights& weights,
                                    bool overlaps);

bool guards_hold(const Recipe& recipe, const Bindings& sizes);

}  // namespace kiln::cuda
