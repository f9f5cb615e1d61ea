#include "runtime/pool.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "runtime/arena.h"

namespace kiln::runtime {
namespace {

/// Above this a doubling has four classes, not one.
constexpr size_t fine_classes_from = 1 << 20;
constexpr int64_t most_idle_runs = 16;

}  // namespace

void Held::reserve(size_t wanted, Device& device, Queue& queue) {
  if (memory != nullptr && bytes >= wanted) return;
  if (memory != nullptr) queue.wait();
  *this = {};  // First, so that old and new need not fit side by side.
  *this = {device.allocate(std::max<size_t>(wanted, 1)), wanted};
}

size_t size_class(size_t bytes) {
  if (bytes <= fine_classes_from) return std::bit_ceil(std::max(bytes, arena_alignment));
  const size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

Memory BlockPool::take(size_t bytes, size_t room) {
  const size_t size = size_class(std::max(bytes, room));
  std::vector<Block>& blocks = blocks_[size];
  auto block = std::ranges::find_if(blocks, &Block::is_free);
  if (block == blocks.end()) {
    drop_unused_since(run_ - most_idle_runs);
    Memory memory;
    try {
      memory = device_.allocate(size);
    } catch (const Failure&) {
      drop_unused_since(run_ + 1);
      memory = device_.allocate(size);
    }
    block = blocks.insert(blocks.end(), Block{std::move(memory)});
  }
  block->used = bytes;
  block->last_run = run_;
  return block->memory;
}

bool BlockPool::extend(const Memory& memory, size_t used, size_t more) {
  for (auto sized = blocks_.lower_bound(used + more); sized != blocks_.end(); ++sized) {
    const auto block = std::ranges::find(sized->second, memory, &Block::memory);
    if (block == sized->second.end() || block->used != used) continue;
    block->used += more;
    return true;
  }
  return false;
}

void BlockPool::drop_unused_since(int64_t run) {
  const auto is_idle = [&](const Block& block) { return block.is_free() && block.last_run < run; };
  for (auto& [size, blocks] : blocks_) {
    if (std::ranges::none_of(blocks, is_idle)) continue;
    queue_.wait();
    std::erase_if(blocks, is_idle);
  }
}

size_t BlockPool::bytes_held() const {
  size_t total = 0;
  for (const auto& [size, blocks] : blocks_) total += size * blocks.size();
  return total;
}

size_t BlockPool::bytes_in_use() const {
  size_t total = 0;
  for (const auto& [size, blocks] : blocks_) {
    for (const Block& block : blocks) total += block.is_free() ? 0 : block.used;
  }
  return total;
}

}  // namespace kiln::runtime
