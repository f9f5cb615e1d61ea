#include <fstream>
#include <iterator>

#include "public.h"

namespace api_test {
namespace {

TEST(Check, FindsNothingInASoundModel) { EXPECT_TRUE(kiln::check(KILN_DIGITS).empty()); }

TEST(Check, NamesEveryNodeOfAnUnknownOperator) {
  std::ifstream file(KILN_DIGITS, std::ios::binary);
  std::string model(std::istreambuf_iterator<char>(file), {});
  const std::string relu = "\x22\x04Relu";  // As a node's operator.
  size_t changed = 0;
  for (size_t at = model.find(relu); at != std::string::npos; at = model.find(relu), ++changed) model[at + 2] = 'Z';

  const std::vector<kiln::Finding> findings = kiln::check(std::as_bytes(std::span(model)));
  EXPECT_GT(changed, 1);
  ASSERT_EQ(findings.size(), changed);
  EXPECT_EQ(findings[0].severity, kiln::Severity::error);
  EXPECT_EQ(findings[0].op, "Zelu");
  EXPECT_NE(findings[0].node, findings[1].node);
  EXPECT_NE(findings[0].message.find("docs/operators.md"), std::string::npos);
}

TEST(Check, FailsForOptionsThatDoNotFit) {
  EXPECT_TRUE(refused([] { kiln::check(KILN_DIGITS, {.outputs = {"nothing"}}); }, {"nothing"}));
}

}  // namespace
}  // namespace api_test
