// Small networks whose groups one GPU kernel can run together, and look-alikes whose groups it must not.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/networks.h"

namespace kiln::testing {

struct ChainCase {
  std::string name;
  std::string family;  ///< That is to offer kernels for it on Hopper, or not to if the name ends in "_refused".
  std::function<void(const Net&)> build;
  std::vector<Precision> precisions{Precision::fp16};
  /// Candidates are chosen for the first, and run at all.
  std::vector<Bindings> sizes{{}};

  friend std::ostream& operator<<(std::ostream& out, const ChainCase& each) { return out << each.name; }
};

const std::vector<ChainCase>& chain_cases();

}  // namespace kiln::testing
