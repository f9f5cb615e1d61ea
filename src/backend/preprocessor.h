#pragma once

#include <span>

#include "backend/backend.h"
#include "backend/frame.h"

namespace kiln {

/// A device's one kernel from pixels to an input, for every format, size and filter. One thread uses it at a time.
class Preprocessor {
 public:
  virtual ~Preprocessor() = default;
  /// Whether the kernel can read this address in place.
  virtual bool reaches(const void* address) const = 0;
  /// Writes a sample for each frame. All addresses are the device's. Further work on the queue must follow.
  virtual void run(Queue& queue, std::span<const pixel::Frame> frames, const pixel::Canvas& canvas) = 0;
};

}  // namespace kiln
