// Which products run in INT8, and why the others do not.
#pragma once

#include <vector>

#include "compile/int8_choices.h"
#include "console.h"
#include "json.h"

namespace kiln::cli {

Json int8_json(const std::vector<Int8Choice>& choices);
/// A row for those in INT8 together, and one for each of the others.
std::vector<Row> int8_rows(const std::vector<Int8Choice>& choices);

}  // namespace kiln::cli
