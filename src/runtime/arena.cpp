#include "runtime/arena.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"

namespace kiln::runtime {
namespace {

constexpr int most_attempts = 32;
/// Placing the largest first compares every pair of blocks.
constexpr size_t most_compared_blocks = 4096;

size_t live_peak(const std::vector<Lifetime>& blocks) {
  std::map<size_t, size_t> changes;  // Unsigned sums wrap, so a negative change works too.
  for (const Lifetime& block : blocks) {
    changes[block.first] += block.bytes;
    changes[block.last + 1] -= block.bytes;
  }
  size_t live = 0;
  size_t peak = 0;
  for (const auto& change : changes) peak = std::max(peak, live += change.second);
  return peak;
}

/// Gives each block in turn the tightest gap between those that are alive with it.
ArenaPlan place_in_order(const std::vector<Lifetime>& blocks, const std::vector<size_t>& order) {
  ArenaPlan plan{std::vector<size_t>(blocks.size())};
  std::vector<size_t> placed;  // By offset.
  for (const size_t next : order) {
    const Lifetime& block = blocks[next];
    size_t end = 0;
    size_t tightest = SIZE_MAX;
    size_t& offset = plan.offsets[next];
    for (const size_t other : placed) {
      if (blocks[other].last < block.first || block.last < blocks[other].first) continue;
      const size_t start = plan.offsets[other];
      if (start >= end + block.bytes && start - end < tightest) {
        tightest = start - end;
        offset = end;
      }
      end = std::max(end, start + blocks[other].bytes);
    }
    if (tightest == SIZE_MAX) offset = end;
    plan.bytes = std::max(plan.bytes, offset + block.bytes);
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](size_t i) { return plan.offsets[i]; }), next);
  }
  return plan;
}

/// The free ranges of an arena that has no end.
class Gaps {
 public:
  /// The offset of the tightest gap that is large enough.
  size_t take(size_t bytes) {
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    erase(offset);
    if (size > bytes) insert(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += erase(offset + bytes);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      const auto [start, size] = *--before;
      if (start + size == offset) return insert(start, erase(start) + bytes);
    }
    insert(offset, bytes);
  }

 private:
  void insert(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  size_t erase(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> by_offset_{{0, SIZE_MAX}};
  std::set<std::pair<size_t, size_t>> by_size_{{SIZE_MAX, 0}};
};

/// As an allocator would while the steps run. It leaves more gaps than `place_in_order`, but takes n log n time.
ArenaPlan place_in_time(const std::vector<Lifetime>& blocks, std::vector<size_t> order) {
  std::ranges::stable_sort(order, {}, [&](size_t i) { return blocks[i].first; });
  ArenaPlan plan{std::vector<size_t>(blocks.size())};
  Gaps gaps;
  std::multimap<size_t, size_t> alive;  // By last step.
  for (const size_t next : order) {
    while (!alive.empty() && alive.begin()->first < blocks[next].first) {
      const size_t ended = alive.extract(alive.begin()).mapped();
      gaps.give_back(plan.offsets[ended], blocks[ended].bytes);
    }
    plan.offsets[next] = gaps.take(blocks[next].bytes);
    plan.bytes = std::max(plan.bytes, plan.offsets[next] + blocks[next].bytes);
    alive.emplace(blocks[next].last, next);
  }
  return plan;
}

}  // namespace

ArenaPlan plan_arena(std::vector<Lifetime> blocks) {
  std::vector<size_t> order;
  size_t total = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes > SIZE_MAX / 2 - total) fail_machine("out of memory: no device holds tensors of these shapes");
    blocks[i].bytes = (blocks[i].bytes + arena_alignment - 1) / arena_alignment * arena_alignment;
    total = std::min(total + blocks[i].bytes, SIZE_MAX / 2);
    if (blocks[i].bytes > 0) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater<>(), [&](size_t i) { return blocks[i].bytes; });

  // Largest first is seldom far off. Where it is, the block that ends highest gets to go first, and we try again.
  const size_t peak = live_peak(blocks);
  const bool few = order.size() <= most_compared_blocks;
  ArenaPlan best = few ? place_in_order(blocks, order) : place_in_time(blocks, order);
  ArenaPlan latest = best;
  for (int attempt = 1; few && attempt < most_attempts && best.bytes > peak + peak / 16; ++attempt) {
    const auto top = std::ranges::max_element(order, {}, [&](size_t i) { return latest.offsets[i] + blocks[i].bytes; });
    std::rotate(order.begin(), top, top + 1);
    latest = place_in_order(blocks, order);
    if (latest.bytes < best.bytes) best = latest;
  }
  best.live_peak = peak;
  return best;
}

}  // namespace kiln::runtime
