#include "import/onnx/coverage.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/words.h"
#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

constexpr int64_t oldest_opset = 7;

/// Something that holds for each of some names, which spaces divide.
template <class Fact>
struct Entry {
  Fact fact;
  std::string_view names;
};

template <class Fact, size_t count>
Fact fact_about(std::string_view name, const std::array<Entry<Fact>, count>& entries, Fact otherwise = {}) {
  const auto found =
      std::ranges::find_if(entries, [&](const Entry<Fact>& entry) { return is_among(name, entry.names); });
  return found == entries.end() ? otherwise : found->fact;
}

constexpr auto first_opsets = std::to_array<Entry<int64_t>>({
    {8, "Expand Scan"},
    {9,
     "Acosh Asinh Atanh Compress ConstantOfShape Cosh Erf EyeLike IsNaN MaxUnpool MeanVarianceNormalization NonZero "
     "OneHot Scatter Shrink Sign Sinh TfIdfVectorizer Where"},
    {10,
     "ConvInteger DequantizeLinear IsInf MatMulInteger Mod NonMaxSuppression QLinearConv QLinearMatMul QuantizeLinear "
     "Resize ReverseSequence RoiAlign ThresholdedRelu"},
    {11,
     "BitShift ConcatFromSequence CumSum Det DynamicQuantizeLinear GatherElements GatherND Range Round ScatterElements "
     "ScatterND SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence "
     "Unique"},
    {12, "Celu Einsum GreaterOrEqual LessOrEqual NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"},
    {14, "HardSwish Trilu"},
    {15, "Bernoulli CastLike Optional OptionalGetElement OptionalHasElement"},
    {16, "GridSample"},
    {17, "BlackmanWindow DFT HammingWindow HannWindow LayerNormalization MelWeightMatrix STFT SequenceMap"},
    {18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization Mish"},
    {19, "DeformConv"},
    {20, "AffineGrid Gelu"},
    {23, "Attention RMSNormalization RotaryEmbedding"},
    {24, "Swish TensorScatter"},
    {26, "BitCast CumProd"},
    {27, "CausalConvWithState LinearAttention"},
    {28, "SwiGLU"},
    {29, "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack"},
});

constexpr auto last_opsets = std::to_array<Entry<int64_t>>({{9, "Upsample"}, {10, "Scatter"}});

constexpr auto operator_notes = std::to_array<Entry<std::string_view>>({
    {"[random](#random-numbers)",
     "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"},
    {"[random](#random-numbers) in training mode", "Dropout"},
    {"also in training mode", "BatchNormalization"},
    {"the result's size depends on data", "Compress NonMaxSuppression NonZero Unique"},
    {"on the [kernels for bytes](int8.md#models-that-are-quantised-already)",
     "ConvInteger MatMulInteger QLinearConv QLinearMatMul"},
    {"a matrix product, which suits lengths up to a few thousand", "DFT STFT"},
    {"not the formats with a lattice codebook: `iq1_*`, `iq2_*`, `iq3_*`", "DequantizePacked"},
    {"pivoted elimination in FP64", "Det"},
    {"one token at a time", "LinearAttention"},
    {"one region at a time", "MaxRoiPool"},
    {"on integers", "TfIdfVectorizer"},
});

constexpr auto refused_operators = std::to_array<Entry<std::string_view>>({
    {"decode the image before the model, or give `kiln run` the image file", "ImageDecoder"},
    {"strings are not supported; turn the text into integers before the model",
     "RegexFullMatch StringConcat StringNormalizer StringSplit"},
});

constexpr auto foreign_domains = std::to_array<Entry<std::string_view>>({
    {"the classical models of ai.onnx.ml are not supported; convert them to tensor operators, or do that step outside "
     "the model",
     "ai.onnx.ml"},
    {"operators for training are not supported; export the model for inference",
     "ai.onnx.preview.training ai.onnx.training"},
    {"it is still a preview; export the model with the operators of the default domain", "ai.onnx.preview"},
    {"it is ONNX Runtime's own; give the model as it was before that optimised it",
     "com.microsoft com.microsoft.nchwc com.ms.internal.nhwc"},
    {"PyTorch left its own operator in; export with a newer opset, or with dynamo=True", "aten org.pytorch.aten prim"},
});

}  // namespace

std::string why_unsupported(std::string_view domain, std::string_view op) {
  constexpr std::string_view custom =
      "Kiln has no operator of that name; export the model with those in docs/operators.md, or define it as a "
      "function of the model";
  return std::string(domain.empty() ? fact_about(op, refused_operators, custom)
                                    : fact_about(domain, foreign_domains, custom));
}

std::string coverage_table() {
  // An importer writes only the graph's own operators, and each of those has a general kernel on every device.
  constexpr std::array on_gpu{Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};
  const std::string precisions = join(on_gpu, " ", [](Precision each) { return name_of(each); });
  std::map<std::string_view, std::string> rows;
  for (const std::string_view op : operator_names()) {
    const int64_t first = fact_about(op, first_opsets, oldest_opset);
    const int64_t last = fact_about(op, last_opsets, newest_opset);
    const std::string_view note = fact_about(op, operator_notes);
    rows[op] = strf("{} | {} | {} |{}{}", first == last ? strf("{}", first) : strf("{}-{}", first, last),
                    name_of(Precision::fp32), precisions, note.empty() ? "" : " ", note);
  }
  for (const auto& refusal : refused_operators) {
    for (const std::string_view op : words_in(refusal.names))
      rows[op] = strf("none | refused | refused | {}", refusal.fact);
  }
  return "| Operator | Opsets | CPU | GPU | Notes |\n|---|---|---|---|---|\n" +
         join(rows, "", [](const auto& row) { return strf("| `{}` | {} |\n", row.first, row.second); });
}

}  // namespace kiln::onnx
