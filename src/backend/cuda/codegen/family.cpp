#include "backend/cuda/codegen/family.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace kiln::cuda {
namespace {

/// What each block also takes of its multiprocessor's shared memory, for the system.
constexpr int64_t reserved_shared_bytes = 1024;

}  // namespace

Settings Settings::parse(std::string_view text) {
  Settings settings;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    const size_t equals = word.find('=');
    int64_t value = 0;
    if (equals == std::string_view::npos ||
        std::from_chars(word.data() + equals + 1, word.data() + word.size(), value).ec != std::errc()) {
      fail("\"{}\" is no setting of a CUDA kernel; build the plan again", word);
    }
    settings.values_.emplace_back(word.substr(0, equals), value);
  }
  return settings;
}

int64_t Settings::operator[](std::string_view key) const {
  for (const auto& [name, value] : values_) {
    if (name == key) return value;
  }
  fail("a CUDA kernel lacks its setting \"{}\"; build the plan again", key);
}

std::string Settings::text() const {
  return join(values_, " ", [](const auto& entry) { return strf("{}={}", entry.first, entry.second); });
}

std::vector<Proposal> likeliest(std::vector<Proposal> proposals, size_t count, double margin) {
  std::ranges::stable_sort(proposals, {}, &Proposal::seconds);
  proposals.resize(std::min(proposals.size(), count));
  while (proposals.size() > 1 && proposals.back().seconds > margin * proposals[0].seconds) proposals.pop_back();
  return proposals;
}

double Site::memory_seconds() const {
  const double per_multiprocessor = chip.sm / 10 == 9 ? 22e9 : chip.sm == 80 ? 14e9 : 10e9;
  const double bytes = group.bytes(sizes);
  const bool cached = bytes < (chip.sm == 86 ? 3e6 : 36e6);
  return bytes / (per_multiprocessor * chip.multiprocessors * (cached ? 1.65 : 1));
}

double Site::epilogue_cost() const {
  double cost = 2;
  for (const Expr::Step& step : group.epilogue.steps()) {
    const bool transcendental = (step.fn >= Fn::sqrt && step.fn <= Fn::gelu_tanh) || step.fn == Fn::div;
    cost += transcendental ? 16 : step.fn == Fn::constant ? 0 : 1;
  }
  return cost;
}

double Site::seconds_in_waves(int64_t blocks, double cycles) const {
  return static_cast<double>(divide_up(blocks, chip.multiprocessors)) * cycles / clock;
}

int64_t Site::resident_with(int64_t shared_bytes) const {
  return (chip.shared_bytes + reserved_shared_bytes) / (shared_bytes + reserved_shared_bytes);
}

int64_t Site::shared_bytes_for(int64_t resident) const {
  return (chip.shared_bytes + reserved_shared_bytes) / resident - reserved_shared_bytes;
}

}  // namespace kiln::cuda
