// What Kiln says of operators: the table of docs/operators.md, and why it refuses the others.
#pragma once

#include <string>
#include <string_view>

namespace kiln::onnx {

/// For an operator that has no importer: the reason, and a way forward.
std::string why_unsupported(std::string_view domain, std::string_view op);

/// In Markdown, with a row for each operator of the default domain.
std::string coverage_table();

}  // namespace kiln::onnx
