// Finds neighbouring groups that one kernel could run.
#pragma once

#include <optional>
#include <vector>

#include "backend/schedule.h"

namespace kiln::runtime {

inline constexpr size_t longest_chain = 4;

class Chains {
 public:
  /// The schedule must outlive this.
  explicit Chains(const Schedule& schedule);

  /// Nothing unless each of the groups but the last fills a buffer that a later one reads.
  std::optional<Group> starting_at(size_t first, size_t count) const;

 private:
  const Schedule& schedule_;
  std::vector<size_t> last_readers_;  ///< For each buffer.
};

}  // namespace kiln::runtime
