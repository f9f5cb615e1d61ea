#pragma once

#include <string>

#include "core/log.h"

namespace kiln {

/// Something to say of one node of a model: an error if Kiln cannot run it, or else a warning.
struct Remark {
  Severity severity = Severity::error;
  std::string node;  ///< For an input of the model, its name, with "Input" as the operator.
  std::string op;
  std::string message;  ///< The cause, and a way forward.

  std::string text() const { return strf("node \"{}\" ({}): {}", node, op, message); }
};

}  // namespace kiln
