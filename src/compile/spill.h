#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>

namespace kiln {

/// Bytes put aside in a nameless temporary file, so that they take no memory.
class Spill {
 public:
  Spill(const std::byte* data, size_t bytes);
  void read(std::byte* to, size_t offset, size_t bytes) const;

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace kiln
