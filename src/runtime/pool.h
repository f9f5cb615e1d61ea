// Memory for the tensors that pass between stages.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "backend/backend.h"

namespace kiln::runtime {

/// Memory that only grows.
struct Held {
  Memory memory;
  size_t bytes = 0;

  /// Waits for the queue before it gives up the old memory.
  void reserve(size_t wanted, Device& device, Queue& queue);
};

/// At least `bytes`, and one of few sizes, so that a size that changes a little seldom needs other memory.
size_t size_class(size_t bytes);

/// A block is free again once nothing points to it. Work on the one queue stays in order, so that needs no wait.
class BlockPool {
 public:
  BlockPool(Device& device, Queue& queue) : device_(device), queue_(queue) {}

  /// The same requests get the same blocks in every run, so that recorded programs fit again. The block has at least
  /// `room` bytes, to be extended into.
  Memory take(size_t bytes, size_t room = 0);
  /// Takes the `more` bytes that follow the `used` at the start of a block, if it has them and nobody else has.
  bool extend(const Memory& memory, size_t used, size_t more);
  void start_run() { ++run_; }

  size_t bytes_held() const;
  size_t bytes_in_use() const;

 private:
  struct Block {
    Memory memory;
    size_t used = 0;
    int64_t last_run = 0;

    bool is_free() const { return memory.use_count() == 1; }
  };

  void drop_unused_since(int64_t run);

  Device& device_;
  Queue& queue_;
  std::map<size_t, std::vector<Block>> blocks_;  ///< By size class.
  int64_t run_ = 0;
};

}  // namespace kiln::runtime
