// A stable merge sort of each of `lines(p)` lines, in two phases. Blocks sort runs of up to a tile in shared memory.
// Then each further launch merges pairs of runs, every entry finding its own place by a search of the other run. A run
// stays where it started, and only its first `wanted(p)` entries are kept.
#pragma once

#include "types.cuh"

constexpr int tile = 2 * threads;

/// No two of a line are equal.
struct alignas(2 * greater(sizeof(Key), sizeof(Position))) Entry {
  Key key;
  Position position;

  DEVICE bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

DEVICE Index thread_number() { return static_cast<Index>(blockIdx.x) * threads + threadIdx.x; }

/// Runs of `p.number` entries, a power of two, into area 0. `key_of(line, position)` reads the input.
template <class KeyOf>
DEVICE void sort_runs(const Params& p, KeyOf key_of) {
  __shared__ Entry entries[tile];
  const int span = static_cast<int>(p.number);
  const Index runs = (length(p) + span - 1) / span;
  Index line[2], position[2];
  UNROLL for (int i = 0; i < 2; ++i) {
    const int slot = i * threads + threadIdx.x;
    const Index run = static_cast<Index>(blockIdx.x) * (tile / span) + slot / span;
    line[i] = run / runs;
    position[i] = run % runs * span + slot % span;
    Entry entry{static_cast<Key>(~0ULL), static_cast<Position>(~0ULL)};
    if (line[i] < lines(p) && position[i] < length(p)) {
      entry = {key_of(line[i], position[i]), static_cast<Position>(position[i])};
    }
    entries[slot] = entry;
  }
  // A bitonic network in which every comparison points the same way, because each merge starts with a mirrored step.
  for (int size = 2; size <= span; size *= 2) {
    for (int stride = size / 2; stride > 0; stride /= 2) {
      const int low = 2 * threadIdx.x - (threadIdx.x & (stride - 1));
      const int high = low ^ (2 * stride == size ? size - 1 : stride);
      __syncthreads();
      const Entry a = entries[low];
      const Entry b = entries[high];
      if (b < a) entries[low] = b, entries[high] = a;
    }
  }
  __syncthreads();
  UNROLL for (int i = 0; i < 2; ++i) {
    const int slot = i * threads + threadIdx.x;
    if (line[i] < lines(p) && position[i] < length(p) && slot % span < wanted(p)) {
      static_cast<Entry*>(p.area[0])[line[i] * length(p) + position[i]] = entries[slot];
    }
  }
}

/// How many of `count` sorted entries are less than `entry`.
DEVICE Index rank_among(const Entry* entries, Index count, const Entry& entry) {
  Index low = 0;
  while (low < count) {
    const Index middle = (low + count) / 2;
    if (entries[middle] < entry) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

/// Runs of `p.number` entries in area 1 into runs of twice that in area 0.
DEVICE void merge_runs(const Params& p) {
  const Index span = p.number;
  const Index kept = fn::min<Index>(span, wanted(p));
  const Index runs = (length(p) + span - 1) / span;
  const Index line = thread_number() / kept / runs;
  const Index run = thread_number() / kept % runs;
  const Index place = thread_number() % kept;
  if (line >= lines(p) || run * span + place >= length(p)) return;
  const Entry* from = static_cast<const Entry*>(p.area[1]) + line * length(p);
  const Entry entry = from[run * span + place];
  const Index other = (run ^ 1) * span;  // Past the end for a last run without a partner.
  const Index rank = place + rank_among(from + other, fn::min<Index>(kept, length(p) - other), entry);
  if (rank < wanted(p)) static_cast<Entry*>(p.area[0])[line * length(p) + run / 2 * 2 * span + rank] = entry;
}
