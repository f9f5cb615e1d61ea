// Finds the nodes that a graph has twice.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace kiln {

class Twins {
 public:
  struct Entry {
    Value node;
    Value result;  ///< What rules made of it.
  };

  /// `is_current` says whether an entry's result may still be used.
  Twins(size_t expected, std::function<bool(Value)> is_current);

  /// Equal nodes have equal hashes.
  static size_t hash_of(const Op& op, const std::vector<Value>& inputs);
  std::optional<Entry> find(size_t hash, const Op& op, const std::vector<Value>& inputs);
  void add(size_t hash, Entry entry);

 private:
  struct Link {
    size_t hash = 0;
    Entry entry;
    int next = -1;
  };

  std::function<bool(Value)> is_current_;
  std::vector<int> buckets_;  ///< The first link of each.
  std::vector<Link> links_;
};

}  // namespace kiln
