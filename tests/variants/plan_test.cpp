#include "api/steps.h"
#include "compile/load.h"
#include "import/model_writer.h"
#include "support/failure.h"
#include "variants/model.h"

std::string unsqueezing_model() {
  kiln::testing::ModelWriter model;
  model.input("x", {"n", "3"}).input("axes", {"1"}, kiln::DType::i64);
  return model.node("y", "Unsqueeze", {"x", "axes"}).output("y").bytes();
}

namespace kiln {
namespace {

TEST(KeptModel, AnotherReleasesQuestionIsNotAnswered) {
  const ModelSource source{Blob::copy_of(unsqueezing_model()), "model"};
  api::BuildRequest request;
  request.settings = {.options = {.effort = 0}, .device = {"cpu", 1}, .timing_cache = ""};
  PlanData plan = api::build_network(*import_model(source, {}, {}), source, request, {});
  std::string warnings;
  const Log log{
      [&](Severity severity, const std::string& text) { warnings += severity == Severity::warning ? text : ""; }};
  load_engine(plan, {"cpu", 1}, "", log);
  EXPECT_EQ(warnings, "");

  // As if that release had asked for x.
  const std::shared_ptr<Graph> other = import_model(source, {}, {});
  other->outputs[0].value = other->inputs()[0];
  plan = api::build_network(*other, source, request, {});
  runtime::Context context(load_engine(plan, {"cpu", 1}, "", log));
  EXPECT_NE(warnings.find("another version"), std::string::npos);
  api::set_tensor(context, 0, Tensor::of_reals(DType::f32, {1, 3}, {1, 2, 3}));
  api::set_tensor(context, 1, Tensor::of_integers(DType::i64, {1}, {2}));
  context.enqueue();
  EXPECT_EQ(context.output(0), Tensor::of_reals(DType::f32, {1, 3, 1}, {1, 2, 3}));
}

}  // namespace
}  // namespace kiln
