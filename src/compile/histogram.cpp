#include "compile/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

namespace kiln {
namespace {

// A bin is the upper half of a float. The first and the last take all below 2⁻³² and above 2³².
constexpr uint32_t first_bin = (127 - 32) << 7;
constexpr uint32_t bin_count = 64 << 7;
constexpr uint32_t infinity_bits = 0x7F800000;

constexpr double share_kept = 0.9999;

/// Between what the first `kept` counts hold, with the rest on the last of them, and their mean within each step.
double divergence(std::span<const double> counts, size_t kept, int steps) {
  const double total = std::reduce(counts.begin(), counts.end());
  const double inside = std::reduce(counts.begin(), counts.begin() + static_cast<int64_t>(kept));
  double sum = 0;
  for (size_t step = 0, first = 0; step < static_cast<size_t>(steps); ++step) {
    const size_t end = kept * (step + 1) / steps;
    const std::span<const double> part = counts.subspan(first, end - first);
    const auto used = static_cast<double>(std::ranges::count_if(part, [](double count) { return count > 0; }));
    const double mean = std::max(std::reduce(part.begin(), part.end()) / std::max(used, 1.0), 1e-3);
    for (; first < end; ++first) {
      const double count = counts[first] + (first + 1 == kept ? total - inside : 0);
      if (count > 0) sum += count / total * std::log(count / total / (mean / inside));
    }
  }
  return inside > 0 ? sum : INFINITY;
}

}  // namespace

std::string_view name_of(RangeMethod method) {
  constexpr std::array<std::string_view, range_methods> names{"min-max", "percentile", "entropy", "least-squares"};
  return names.at(static_cast<size_t>(method));
}

void Histogram::add(std::span<const float> values) {
  counts_.resize(bin_count + 4);
  auto largest = std::bit_cast<uint32_t>(largest_);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = std::bit_cast<uint32_t>(values[i]) & INT32_MAX;
    const uint32_t counted = bits - 1 < infinity_bits - 1 ? UINT32_MAX : 0;
    largest = std::max(largest, bits & counted);
    // Without a branch, since a ReLU's zeros are unpredictable, and in turns, since they would wait for one counter.
    const uint32_t bin = std::clamp(bits >> 16, first_bin, first_bin + bin_count - 1) - first_bin;
    ++counts_[(bin & counted) | ((bin_count + i % 4) & ~counted)];
  }
  largest_ = std::bit_cast<float>(largest);
}

std::vector<Histogram::Bin> Histogram::bins() const {
  const auto edge = [&](uint32_t bin) { return std::min(std::bit_cast<float>((first_bin + bin) << 16), largest_); };
  std::vector<Bin> used;
  for (uint32_t bin = 0; bin < bin_count && !counts_.empty(); ++bin) {
    if (counts_[bin] == 0) continue;
    used.push_back({edge(bin), bin + 1 < bin_count ? edge(bin + 1) : largest_, static_cast<double>(counts_[bin])});
  }
  return used;
}

double Histogram::squared_error(const std::vector<Bin>& bins, double limit, int steps) {
  const double step = limit / steps;
  double sum = 0;
  for (const Bin& bin : bins) {
    const double x = bin.middle();
    sum += bin.count * (x < step / 2 ? x * x
                        : x > limit  ? (x - limit) * (x - limit) + step * step / 12
                                     : step * step / 12);
  }
  return sum;
}

double Histogram::of_least_divergence(int steps) const {
  constexpr size_t count = 2048;
  const double width = static_cast<double>(largest_) / count;
  std::vector<double> even(count);
  for (const Bin& bin : bins()) {
    const auto first = std::min(static_cast<size_t>(bin.low / width), count - 1);
    const auto last = std::min(static_cast<size_t>(bin.high / width), count - 1);
    for (size_t i = first; i <= last; ++i) even[i] += bin.count / static_cast<double>(last - first + 1);
  }
  std::pair<double, size_t> best{INFINITY, count};
  for (size_t kept = count; kept > static_cast<size_t>(steps); kept -= 16) {
    best = std::min(best, {divergence(even, kept, steps), kept});
  }
  return static_cast<double>(best.second) * width;
}

float Histogram::limit(RangeMethod method, int steps) const {
  if (method == RangeMethod::min_max || largest_ == 0) return largest_;
  if (method == RangeMethod::entropy) return static_cast<float>(of_least_divergence(steps));
  const std::vector<Bin> used = bins();
  if (method == RangeMethod::percentile) {
    double left = 0;
    for (const Bin& bin : used) left += share_kept * bin.count;
    return static_cast<float>(
        std::ranges::find_if(used, [&](const Bin& bin) { return (left -= bin.count) <= 0; })->high);
  }
  std::pair<double, double> best{INFINITY, largest_};
  for (int i = 0; i < 160; ++i) {
    const double limit = largest_ * std::exp2(-i / 16.0);
    best = std::min(best, {squared_error(used, limit, steps), limit});
  }
  return static_cast<float>(best.second);
}

double Histogram::share_lost(double step) const {
  double all = 0;
  double lost = 0;
  for (const Bin& bin : bins()) {
    all += bin.count;
    lost += bin.middle() < step / 2 ? bin.count : 0;
  }
  return all > 0 ? lost / all : 0;
}

}  // namespace kiln
