// Inputs that stand for those that a network will meet.
#pragma once

#include <cstddef>
#include <functional>

#include "image/preprocess.h"
#include "runtime/engine.h"

namespace kiln {

struct Samples {
  size_t count = 0;
  /// Sets every input of the context, or returns false to pass the sample over. It may be asked for one many times.
  std::function<bool(size_t sample, runtime::Context& context, const image::Preprocessing& how)> feed;
  image::Preprocessing preprocessing{};
};

}  // namespace kiln
