// What a 16-bit build must not round.
#include <gtest/gtest.h>

#include <algorithm>

#include "import/foresight.h"
#include "import/formulas.h"
#include "optimize/stages.h"

namespace kiln {
namespace {

template <class T>
const Group& only_group_of(const Schedule& schedule) {
  return *std::ranges::find_if(schedule.groups, [](const Group& group) { return std::holds_alternative<T>(group.op); });
}

TEST(Exact, BoxesStayWideAcrossStagesAndImagesDoNot) {
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    Graph graph;
    const Value image = exp(graph.add(Input{"image", {DType::f32, {1, 8, 9, 9}}}));
    const Value boxes = exp(graph.add(Input{"boxes", {DType::f32, {50, 4}}}));
    // The first stage makes the boxes, and only the second shows what they are.
    const Dim count = Foresight(graph).measure(sum(cast(boxes > 1, DType::i64), {0, 1}), {0, 200}, 9)[0];
    const Value chosen = positions(graph, count);
    graph.outputs = {{"y", graph.add(RoiAlign{}, {image, gather(boxes, chosen, 0), chosen})}};

    const StagedSchedule schedule = lower_in_stages(graph, {precision});
    EXPECT_EQ(only_group_of<Gather>(schedule).operands[0].dtype, DType::f32);
    EXPECT_EQ(only_group_of<RoiAlign>(schedule).operands[1].dtype, DType::f32);
    EXPECT_EQ(only_group_of<RoiAlign>(schedule).operands[0].dtype, stored_as(precision));
  }
}

TEST(Exact, BitsAndTotalsKeepTheirTypes) {
  Graph graph;
  const Value x = graph.add(Input{"x", {DType::f32, {64}}});
  graph.outputs = {{"bits", graph.add(BitCast{DType::i32}, {x})},
                   {"order", graph.add(Sort{3}, {sqrt(x)})},
                   {"shares", graph.add(Softmax{}, {graph.add(Accumulate{}, {x})})}};
  const Schedule schedule = lower(graph, {.precision = Precision::fp16, .half_io = true});
  EXPECT_EQ(only_group_of<BitCast>(schedule).operands[0].dtype, DType::f32);
  EXPECT_EQ(only_group_of<Sort>(schedule).operands[0].dtype, DType::f32);
  EXPECT_EQ(only_group_of<Accumulate>(schedule).output.dtype, DType::f32);
}

}  // namespace
}  // namespace kiln
