// The judge of kernels passes the reference, and catches each kind of fault.
#include "kernels/problem.h"

#include <gtest/gtest.h>

#include "reference/group.h"

namespace kiln::testing {
namespace {

Storage right_output(const Group& group, Problem& problem) {
  std::vector<Strided> inputs;
  for (Storage& input : problem.inputs()) inputs.push_back(input.strided());
  Storage output = problem.blank_output();
  copy_elements(reference::evaluate(group, inputs, problem.sizes()).strided(), output.strided());
  return output;
}

bool says(const std::string& report, std::string_view words) { return report.find(words) != std::string::npos; }

TEST(Judge, PassesTheRoundedReference) {
  for (const Case& source : all_cases()) {
    const Group group = source.group(source.precisions().back());
    const Bindings& sizes = source.sizes.back();
    if (group.flops(sizes) + group.bytes(sizes) > 1e5) continue;
    Problem problem(source, group, sizes);
    EXPECT_EQ(problem.judge(right_output(group, problem)), "") << source.name;
  }
}

TEST(Judge, CatchesStrayAndMissingWrites) {
  const Case& source = case_named("matmul_odd_slices");
  const Group group = source.group(Precision::fp32);
  Problem problem(source, group, {});
  Storage output = right_output(group, problem);
  output.bytes[output.origin + 40 * sizeof(float)] = {};
  EXPECT_TRUE(says(problem.judge(output), "outside the output"));
  EXPECT_TRUE(says(problem.judge(problem.blank_output()), "not written"));
}

TEST(Judge, CatchesOneWrongElementThatItDidNotSample) {
  const Case& source = case_named("map_from_channels_last");
  const Group group = source.group(Precision::fp32);
  Problem problem(source, group, {});
  Storage output = right_output(group, problem);
  EXPECT_EQ(problem.judge(output), "");
  static_cast<float*>(output.strided().data)[170] += 1e-3F;
  EXPECT_TRUE(says(problem.judge(output), "[0, 1, 0, 1]"));
}

TEST(Judge, CatchesOperandsRoundedInFp32) {
  const Case& source = case_named("matmul_one_tile");
  const Group group = source.group(Precision::fp32);
  Problem problem(source, group, {});
  Problem rounded(source, group, {});
  const Strided left = rounded.inputs()[0].strided();
  const Tensor halves(DType::f16, left.shape);
  copy_elements(left, halves.strided());
  copy_elements(halves.strided(), left);
  EXPECT_TRUE(says(problem.judge(right_output(group, rounded)), "differ from the reference"));
}

}  // namespace
}  // namespace kiln::testing
