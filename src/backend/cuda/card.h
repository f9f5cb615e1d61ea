// What is known of a GPU before any work is sent to it.
#pragma once

#include <string>

#include "backend/cuda/generated.h"

namespace kiln::cuda {

inline constexpr int oldest_sm = 80;

struct Card {
  int ordinal = 0;
  int handle = 0;
  std::string name;
  Chip chip;
  size_t memory_bytes = 0;
  double clock_hertz = 0;
  double memory_bytes_per_second = 0;

  /// Why Kiln cannot use it; empty if it can.
  std::string objection() const;
  Peak peak(Precision precision) const;
};

int card_count();
/// Fails if there is no such card.
Card find_card(int ordinal);

/// A common card of an architecture such as "sm_86". Fails for one that it does not know.
Chip typical_chip(const std::string& architecture);

}  // namespace kiln::cuda
