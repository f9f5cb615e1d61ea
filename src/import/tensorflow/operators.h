// The tables of importers.
#pragma once

#include <span>
#include <string_view>

#include "import/tensorflow/call.h"

namespace kiln::tensorflow {

struct Operator {
  /// `names` and `attributes` are separated by spaces. It has no other attributes that matter, apart from types.
  constexpr Operator(std::string_view names, Value (*one)(Call&), std::string_view attributes = "")
      : names(names), attributes(attributes), one(one) {}
  constexpr Operator(std::string_view names, Values (*many)(Call&), std::string_view attributes = "")
      : names(names), attributes(attributes), many(many) {}

  std::string_view names, attributes;
  Value (*one)(Call&) = nullptr;
  Values (*many)(Call&) = nullptr;
};

using Family = std::span<const Operator>;

Family arithmetic_operators();
Family movement_operators();
Family indexing_operators();
Family layer_operators();

/// Fails unless the operator, its attributes and its types are all supported, which needs no inputs to tell.
const Operator& importer_for(const NodeDef& node);

}  // namespace kiln::tensorflow
