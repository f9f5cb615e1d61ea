#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace kiln {

/// A group or a chain cut out of its schedule, with a buffer of its own for every view that no link writes. It needs no
/// device.
class Specimen {
 public:
  /// `growth` is the greatest `error_growth` of the kernels to be tried.
  Specimen(const Group& original, Bindings sizes, double growth, const Target& target);

  const Group& group() const { return group_; }
  /// Of the outputs and of the inputs that are no weights: the least that a Trial needs beyond the model's own size.
  double activation_bytes() const;
  /// The kernels that a Trial judges by. Compile them along with the candidates.
  std::vector<KernelChoice> judges() const;

 private:
  friend class Trial;
  /// One of the group's `links`.
  struct Link {
    Group group;
    std::optional<Group> bounding;
    std::string general, bounding_general;
    bool fed = false;  ///< It reads what an earlier link writes.
  };

  void isolate_views();

  Group group_;
  Bindings sizes_;
  std::vector<Link> links_;
  Ints counts_;  ///< The elements in each buffer, with an output's guards. The last holds the scale of the bounds.
};

}  // namespace kiln
