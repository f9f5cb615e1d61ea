// How groups are put to the vendor libraries, which needs neither them nor a GPU.
#include <gtest/gtest.h>

#include <utility>

#include "backend/cuda/card.h"
#include "backend/cuda/vendor/cudnn.h"
#include "backend/cuda/vendor/gemm.h"
#include "backend/cuda/vendor/rivals.h"
#include "kernels/problem.h"

namespace kiln::cuda {
namespace {

using testing::all_cases;
using testing::Case;
using testing::case_named;
using testing::Storage;

float& element(const Strided& memory, const StoredMatrix& matrix, int64_t batch, int64_t row, int64_t column) {
  if (matrix.transposed) std::swap(row, column);
  return static_cast<float*>(memory.data)[batch * matrix.batch_stride + column * matrix.column_stride + row];
}

/// What cuBLASLt's manual says that it computes.
void multiply(const Division& division, const Gemm& gemm, std::vector<Storage>& inputs, const Strided& output) {
  const Strided left = inputs[0].strided();
  Strided right = inputs[1].strided();
  const Tensor packed(DType::f32, right.shape);
  if (division.right.constant) {
    const Strided to{packed.strided().data, DType::f32, right.shape, evaluate(division.right.strides)};
    copy_elements(std::exchange(right, to), to);
  }
  const Strided residual = inputs[division.residual.value_or(0)].strided();
  const Strided bias = inputs[division.bias.value_or(0)].strided();
  const int64_t depth = gemm.left.transposed ? gemm.left.columns : gemm.left.rows;
  ASSERT_EQ(depth, gemm.right.transposed ? gemm.right.rows : gemm.right.columns);
  for (int64_t i = 0; i < gemm.batch * gemm.result.rows * gemm.result.columns; ++i) {
    const int64_t row = i % gemm.result.rows;
    const int64_t column = i / gemm.result.rows % gemm.result.columns;
    const int64_t batch = i / gemm.result.rows / gemm.result.columns;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += element(right, gemm.right, batch, row, k) * element(left, gemm.left, batch, k, column);
    }
    if (division.residual) sum += element(residual, gemm.residual, batch, row, column);
    if (division.bias) sum += static_cast<float*>(bias.data)[row * bias.strides[channel_axis(*division.group)]];
    element(output, gemm.result, batch, row, column) = sum;
  }
}

TEST(Vendors, FusedProductsMeanWhatTheirGroupsDo) {
  int checked = 0;
  for (const Case& source : all_cases()) {
    const Group group = source.group(Precision::fp32);
    const Bindings& sizes = source.sizes.back();
    const std::optional<Division> division = Division::of(group, true, false);
    const std::optional<Gemm> gemm = division ? as_gemm(division->call(sizes)) : std::nullopt;
    if (!gemm || group.operands[0].dtype != DType::f32 || group.flops(sizes) > 6e6) continue;
    testing::Problem problem(source, group, sizes);
    Storage output = problem.blank_output();
    multiply(*division, *gemm, problem.inputs(), output.strided());
    EXPECT_EQ(problem.judge(output), "") << source.name;
    ++checked;
  }
  EXPECT_GE(checked, 20);
}

TEST(Vendors, AnEpilogueTheyCannotFuseBecomesAGroup) {
  const Group group = case_named("conv_3x3_mish_then_residual").group(Precision::fp16);
  EXPECT_FALSE(Division::of(group, true, true));
  const Division split = Division::of(group, false, true).value();
  EXPECT_TRUE(cudnn::accepts(split.call({})));
  EXPECT_EQ(split.tail.value().operands, std::vector{split.result});
  EXPECT_EQ(split.tail.value().epilogue, group.epilogue);
  EXPECT_EQ(split.result.strides, group.output.strides);
  EXPECT_EQ(Division::of(group, false, false).value().result.dtype, DType::f32);
}

TEST(Vendors, GetNeitherAReluNorABiasToRoundToTf32) {
  EXPECT_FALSE(Division::of(case_named("matmul_nan_through_relu").group(Precision::fp32), true, false));
  for (const Precision precision : {Precision::fp32, Precision::tf32}) {
    const Group group = case_named("conv_3x3_plain").group(precision);
    EXPECT_EQ(cudnn::accepts(Division::of(group, true, true).value().call({})), precision == Precision::fp32);
  }
}

TEST(Vendors, ComeBetweenOurFastKernelsAndTheGeneralOne) {
  if (usable_copies(Component::cudnn).empty() || usable_copies(Component::cublaslt).empty()) {
    GTEST_SKIP() << "cuDNN or cuBLASLt is not installed";
  }
  const auto target = with_rivals(generated_kernels(typical_chip("sm_86")));
  const Group group = case_named("conv_1x1_to_24").group(Precision::fp16);
  const std::vector<Candidate> ours = target->candidates(group, {.vendor_libraries = false});
  const std::vector<Candidate> all = target->candidates(group, {});
  std::vector<std::string> added;
  for (size_t i = ours.size() - 1; i + 1 < all.size(); ++i)
    added.push_back(all[i].name.substr(0, all[i].name.find(" +")));
  EXPECT_EQ(join(added, ", "),
            "cublaslt fused 0, cublaslt fused 1, cublaslt split 0, cudnn fused 0, cudnn fused 1, cudnn split 0");
  EXPECT_EQ(all.back().name, ours.back().name);
}

}  // namespace
}  // namespace kiln::cuda
