// How large a tensor's elements are, and where that suggests cutting them off.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace kiln {

enum class RangeMethod : uint8_t { min_max, percentile, entropy, least_squares };
inline constexpr int range_methods = 4;
std::string_view name_of(RangeMethod method);

/// Of the magnitudes that are finite and not 0. Its bins are each under 1% wide, so it needs no range beforehand, and
/// its size is fixed.
class Histogram {
 public:
  void add(std::span<const float> values);

  /// The magnitude that the last of `steps` equal steps is to reach; 0 if there is nothing.
  float limit(RangeMethod method, int steps) const;
  /// The share that steps of this size would round to 0.
  double share_lost(double step) const;

 private:
  struct Bin {
    double low, high, count;
    double middle() const { return (low + high) / 2; }
  };
  std::vector<Bin> bins() const;
  static double squared_error(const std::vector<Bin>& bins, double limit, int steps);
  double of_least_divergence(int steps) const;

  std::vector<uint64_t> counts_;
  float largest_ = 0;
};

}  // namespace kiln
