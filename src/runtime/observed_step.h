// What an observer of a run sees; see `Context::observe`.
#pragma once

#include <string>

#include "backend/backend.h"

namespace kiln::runtime {

/// A kernel that has just run. Valid only during the observer's call.
struct ObservedStep {
  const Group& group;  ///< Or the chain; see `Group::links`.
  const std::string& kernel;
  const Arguments& arguments;
  Queue& queue;

  /// A dense copy in host memory of one of the very views that `group` or its `earlier` hold, in its storage type. The
  /// view must have memory, and be no constant.
  Tensor read(const View& view) const;
  /// The same elements with their axes in the order of memory, which is much quicker.
  Tensor read_as_it_lies(const View& view) const;

 private:
  Strided resolved(const View& view) const;
  Tensor fetch(Strided from) const;
};

/// One of the user's tensors, from a dense copy of the output of the group that holds it.
Tensor tensor_of(const Holding& holding, const Tensor& output, const Bindings& sizes);

}  // namespace kiln::runtime
