#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "core/files.h"
#include "import/onnx/coverage.h"

namespace kiln::onnx {
namespace {

/// The table ends the page.
TEST(OperatorDocs, HoldTheTableThatTheCodeGives) {
  const std::string page(map_file(KILN_OPERATOR_DOCS).view());
  const std::string fresh = page.substr(0, page.find("| Operator | Opsets |")) + coverage_table();
  if (std::getenv("KILN_REWRITE_DOCS") != nullptr) {
    FileWriter file(KILN_OPERATOR_DOCS);
    file.write(fresh);
    file.commit();
  }
  EXPECT_TRUE(map_file(KILN_OPERATOR_DOCS).view() == fresh)
      << "docs/operators.md is stale; run `cmake --build build/release --target operator_docs`";
}

}  // namespace
}  // namespace kiln::onnx
