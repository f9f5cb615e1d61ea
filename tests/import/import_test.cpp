#include <algorithm>
#include <random>

#include "import/model_writer.h"
#include "support/failure.h"

namespace kiln::testing {
namespace {

using namespace std::string_literals;

std::string result_type(const std::unique_ptr<Graph>& graph) { return graph->outputs.at(0).value.type().text(); }

/// A convolution, then the arithmetic on shapes that exporters write for an upsampling and a view.
ModelWriter small_network() {
  ModelWriter model;
  model.input("x", {"batch", "2", "height", "8"})
      .weight("w", Tensor::of_reals(DType::f32, {3, 2, 1, 1}, {1, 2, 3, 4, 5, 6}))
      .weight("factors", Tensor::of_reals(DType::f32, {4}, {1, 1, 0.7, 2}))
      .integers("zero", {0})
      .integers("two", {2})
      .integers("rest", {-1})
      .node("conv", "Conv", {"x", "w"}, {{"strides", {1, 2}}})
      .node("shape", "Shape", {"conv"})
      .node("real", "Cast", {"shape"}, {{"to", {1}}})
      .node("scaled", "Mul", {"real", "factors"})
      .node("whole", "Ceil", {"scaled"})
      .node("sizes", "Cast", {"whole"}, {{"to", {7}}})
      .node("resized", "Resize", {"conv", "", "", "sizes"})
      .node("leading", "Slice", {"shape", "zero", "two"})
      .node("target", "Concat", {"leading", "rest"}, {{"axis", {0}}})
      .node("y", "Reshape", {"resized", "target"})
      .output("y");
  return model;
}

TEST(Import, ShapeArithmeticDissolves) {
  const auto graph = small_network().import();
  EXPECT_EQ(result_type(graph), "f32[batch, 3, 8*floor((7*height + 9)/10)]");
  EXPECT_EQ(join(graph->nodes(), " ", [](const Node& node) { return std::string(name_of(node.op)); }),
            "Input Constant Conv Resize Reshape");
  EXPECT_TRUE(graph->checks.empty());
}

TEST(Import, NodesKnowWhereTheyCameFrom) {
  const auto graph = small_network().import();
  const Node& resize = graph->outputs[0].value.input(0).node();
  EXPECT_EQ(describe(resize.origin), "node \"resized\" (Resize)");
  EXPECT_EQ(resize.names, std::vector<std::string>{"resized"});
}

TEST(Import, WeightsShareTheBytesOfTheSource) {
  const ModelSource source{Blob::copy_of(small_network().bytes()), "test.onnx"};
  const auto graph = import_model(source, {}, {});
  const Blob& weights = graph->value(1).constant()->bytes();
  EXPECT_EQ(weights.view().data(), source.bytes.view().data() + source.bytes.view().find(weights.view()));
}

TEST(Import, OptionsFixShapesAndChooseOutputs) {
  EXPECT_EQ(result_type(small_network().import({.shapes = {{"x", {5, 2, 10, 8}}}})), "f32[5, 3, 56]");
  EXPECT_EQ(result_type(small_network().import({.outputs = {"conv"}})), "f32[batch, 3, height, 4]");
  EXPECT_EQ(small_network().import({.dims = {{"batch", {2, 9}}}})->symbols().at("batch"), (Interval{2, 9}));
}

TEST(Import, ANamedSizeIsFixedEverywhereAndAnUnnamedOneGetsAName) {
  ModelWriter model;
  model.input("a", {"n", "1"}).input("b", {"n", ""}).node("y", "Add", {"a", "b"}).output("y");
  EXPECT_EQ(result_type(model.import({.shapes = {{"a", {4, 1}}}})), "f32[4, b_1]");
  EXPECT_TRUE(
      fails_with([&] { model.import({.shapes = {{"a", {4, 1}}, {"b", {5, 1}}}}); }, {"\"n\" is already set to 4"}));
}

TEST(Import, AnInputCanBecomeAConstant) {
  ModelWriter model;
  model.input("x", {"6"}).input("shape", {""}, DType::i64).node("y", "Reshape", {"x", "shape"}).output("y");
  const auto graph = model.import({.constants = {{"shape", "3, -1"}}});
  EXPECT_EQ(result_type(graph), "f32[3, 2]");
  EXPECT_EQ(graph->inputs().size(), 1U);
  EXPECT_TRUE(fails_with([&] { model.import({.constants = {{"shape", "2.5"}}}); }, {"\"2.5\", which is no i64"}));
}

TEST(Import, WrongOptionsAreToldTheRightOnes) {
  const auto refused = [](const ImportOptions& options, std::string_view words) {
    return fails_with([&] { small_network().import(options); }, {"test.onnx: ", words});
  };
  EXPECT_TRUE(refused({.shapes = {{"input", {1}}}}, "no such input; it has \"x\""));
  EXPECT_TRUE(refused({.shapes = {{"x", {1, 2}}}}, "needs 4 axes: [batch, 2, height, 8]"));
  EXPECT_TRUE(refused({.shapes = {{"x", {1, 3, 8, 8}}}}, "the model fixes axis 1"));
  EXPECT_TRUE(refused({.dims = {{"n", {1, 2}}}}, "it has \"batch\" and \"height\""));
  EXPECT_TRUE(refused({.outputs = {"resize"}}, "hint: it has \"resized\""));
  EXPECT_TRUE(refused({.constants = {{"training", "false"}}}, "it has \"x\""));
}

TEST(Import, SortsALongChainThatIsWrittenBackwards) {
  constexpr int length = 20'000;
  ModelWriter model;
  for (int i = length; i > 0; --i) model.node(std::to_string(i), "Neg", {std::to_string(i - 1)});
  EXPECT_EQ(model.input("0", {"3"}).output(std::to_string(length)).import()->nodes().size(), length + 1U);
}

TEST(Import, RefusesACycle) {
  ModelWriter model;
  model.node("a", "Neg", {"b"}).node("b", "Neg", {"a"}).output("a");
  EXPECT_TRUE(fails_with([&] { model.import(); }, {"cycle", "node \"b\""}));
}

TEST(Import, NamesEveryUnknownOperatorThatTheOutputsNeed) {
  ModelWriter model = small_network();
  model.node("a", "Twirl", {"y"}).node("b", "Twirl", {"a"}).node("c", "Whirl", {"b"});
  EXPECT_NO_THROW(model.import());
  EXPECT_TRUE(
      fails_with([&] { model.output("c").import(); }, {"Twirl, in node \"a\" and 1 more", "Whirl, in node \"c\""}));
}

TEST(Import, SaysWhatAFileIsThatIsNoModel) {
  const std::vector<std::pair<std::string, std::string>> files{
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\n<!DOCTYPE html>\n<html>", "web page"},
      {"PK\x03\x04....archive/data.pkl", "PyTorch checkpoint"},
      {"PK\x03\x04....model.onnx", "zip archive"},
      {"\x80\x02}q", "pickle"},
      {"KILNPLAN\x01", "Kiln plan"},
      {"\x08\x01\0\0\0\0\0\0{\"weight\""s, "safetensors"},
      {"Some notes\non a model\n", "text file"}};
  for (const auto& file : files)
    EXPECT_TRUE(fails_with([&] { import_bytes(file.first); }, {"test.onnx: ", file.second}));
}

TEST(Import, RefusesEveryTruncation) {
  const std::string bytes = small_network().bytes();
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_TRUE(fails_with([&] { import_bytes(bytes.substr(0, length)); }, {"test.onnx: ", "again"})) << length;
  }
}

TEST(Import, DamagedBytesAreNeverAnInternalError) {
  const std::string original = small_network().bytes();
  std::mt19937 random(1);
  int refused = 0;
  for (int attempt = 0; attempt < 5000; ++attempt) {
    std::string bytes = original;
    for (int i = 0; i <= attempt % 3; ++i) bytes[random() % bytes.size()] = static_cast<char>(random());
    try {
      import_bytes(bytes);
    } catch (const Failure& failure) {
      ASSERT_EQ(failure.fault(), Fault::input) << failure.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace kiln::testing
