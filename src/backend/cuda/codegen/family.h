// A family is one kernel template. It proposes settings for the groups that it suits, and writes the recipe for them.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/generated.h"

namespace kiln::cuda {

/// A template's parameters. They follow the family's name in a candidate's: "mma m=128 n=64".
class Settings {
 public:
  Settings(std::initializer_list<std::pair<std::string, int64_t>> values = {}) : values_(values) {}
  static Settings parse(std::string_view text);

  /// Fails for a key that is not there.
  int64_t operator[](std::string_view key) const;
  std::string text() const;

 private:
  std::vector<std::pair<std::string, int64_t>> values_;
};

struct Proposal {
  Settings settings;
  double seconds = 0;
};

/// At most `count` of them, the fastest first, and none estimated to take over `margin` times as long as that.
std::vector<Proposal> likeliest(std::vector<Proposal> proposals, size_t count, double margin = 3);

/// A group on a chip at the sizes to tune for, with the rough rates that cost models need.
struct Site {
  const Group& group;
  Chip chip;
  Bindings sizes;

  static constexpr double clock = 1.7e9;
  static constexpr double launch_seconds = 1e-6;

  int64_t operator()(const Dim& size) const { return size.evaluate(sizes); }
  /// To move every input and output once.
  double memory_seconds() const;
  /// Instructions for each element of the output.
  double epilogue_cost() const;
  /// What `blocks` equal blocks of `cycles` each take, if a multiprocessor runs them one after the other.
  double seconds_in_waves(int64_t blocks, double cycles) const;
  /// How many blocks with so much shared memory fit on a multiprocessor.
  int64_t resident_with(int64_t shared_bytes) const;
  /// The shared memory that each of `resident` blocks may have.
  int64_t shared_bytes_for(int64_t resident) const;
};

struct Family {
  std::string_view name;
  /// Null for a general kernel, which has no settings.
  std::vector<Proposal> (*propose)(const Site& site);
  Recipe (*write)(const Group& group, const Chip& chip, const Settings& settings);
  /// Set for a family that runs chains, and only those: a quick look at whether these groups might suit it.
  bool (*chains)(std::span<const Group> groups) = nullptr;
};

// General kernels.
extern const Family elements_family, rows_family, tiles_family, heads_family, sort_family, scatter_family,
    suppress_family, accumulate_family;
// Candidates.
extern const Family vectors_family, teams_family, across_family, dots_family, mma_family, wgmma_family, patch_family,
    depthwise_family, flash_family, wgflash_family;
// Candidates for chains.
extern const Family mapped_family, summed_family, followed_family, paired_family, pooled_family, excite_family;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
constexpr double real(int64_t count) { return static_cast<double>(count); }

}  // namespace kiln::cuda
