#define XXH_INLINE_ALL
#include "plan/plan.h"

#include <xxhash.h>

#include <cstring>

#include "core/files.h"
#include "graph/builder.h"
#include "reference/reference.h"
#include "support/failure.h"

namespace kiln {
namespace {

using testing::fails_with;

/// Uses every operator and every kind of attribute.
PlanData example() {
  auto graph = std::make_shared<Graph>();
  const Dim batch = Dim::symbol("batch", {1, 8});
  const Dim width = Dim::symbol("width");
  const Value x = graph->add(Input{"x", {DType::f32, {batch, 1, width}}});
  graph->stamp = {std::make_shared<SourceNode>(SourceNode{"층/conv", "Conv", 3})};
  const Value w = graph->add(Constant{Tensor::of_reals(DType::f16, {1, 1, 2}, {1, 2}), DType::f32});
  const Window window{{2}, {1}, {1}, {0}, {1}};
  const Value conv = graph->add(Conv{window}, {x, w});
  conv.node().names = {"features"};
  graph->stamp.push_back(std::make_shared<SourceNode>(SourceNode{"tail", "Tail", 4}));
  Expr relu;
  const int first = relu.input(0, DType::f32);
  relu.apply(Fn::max, first, relu.real(-0.0, DType::f32));
  const Value y = reshape(map(relu, {conv}), {batch, floor_div(width, 2), 2});
  const Value up = graph->add(ConvTranspose{window}, {x, w});
  const Value pooled = graph->add(Pool{Pool::Kind::mean, {{2}, {2}, {1}, {0}, {0}}, true}, {up});
  const Value grown = graph->add(Resize{{batch, 1, max(width, 3)}, {1, 1, 1}, {0, 0, 0}, {1, 1, 2}, true}, {pooled});
  const Value heads = with_rank(graph->add(Norm{{2}, 0.25, false}, {graph->add(Softmax{2, true}, {grown})}), 4);
  const Value attended = graph->add(Attention{0.5}, {heads, heads, heads});
  const Value picked = graph->add(Gather{3}, {attended, graph->add(Iota{2, 1, -1})});
  const Value product = matmul(picked, transpose(graph->add(Identity{}, {picked}), {0, 1, 3, 2}));
  graph->outputs = {{"y", y},
                    {"z", reduce(Reduce::Kind::max, concat({product, product}, 3), {3})},
                    {"sizes", graph->add(Sizes{{min(batch * width, 3), width * 2 - 1}, {2}, DType::i32})}};
  return {graph,
          {Precision::fp16, true, false, 3, false, {{"batch", {1, 2, 8}}}},
          {{"resize", "crop"}, {"binary", std::string("a\0b", 3)}},
          {{"cuda",
            "sm_86",
            "r1",
            "card",
            "digest",
            {{{"tile", {{"batch", 2}}}, {"general", {}}}, {}},
            {{"tile", Blob::copy_of("machine code")}, {"empty", {}}}}}};
}

std::string written(const PlanData& plan) {
  std::string bytes;
  write_plan(plan, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

PlanData read(std::string_view bytes) { return read_plan(Blob::copy_of(bytes), "net.plan"); }

uint64_t number_at(const std::string& bytes, size_t offset) {
  uint64_t number = 0;
  std::memcpy(&number, &bytes[offset], sizeof(number));
  return number;
}

/// Makes the checksums agree with a changed header or metadata.
std::string resealed(std::string bytes) {
  const uint64_t metadata = XXH3_64bits(&bytes[64], number_at(bytes, 16));
  std::memcpy(&bytes[32], &metadata, sizeof(metadata));
  const uint64_t header = XXH3_64bits(bytes.data(), 56);
  std::memcpy(&bytes[56], &header, sizeof(header));
  return bytes;
}

void expect_example(const PlanData& plan) {
  const PlanData expected = example();
  EXPECT_EQ(plan.graph->text(), expected.graph->text());
  EXPECT_EQ(plan.graph->symbols(), expected.graph->symbols());
  for (const Node& node : expected.graph->nodes()) {
    EXPECT_TRUE(plan.graph->value(node.id).node().op == node.op) << describe(node.op);
    EXPECT_EQ(describe(plan.graph->value(node.id).node().origin), describe(node.origin));
  }
  EXPECT_TRUE(fails_with([&] { plan.graph->test_checks({{"batch", 1}, {"width", 5}}); }, {"층/conv", "width = 5"}));
  EXPECT_EQ(plan.options, expected.options);
  EXPECT_EQ(plan.metadata, expected.metadata);
  ASSERT_EQ(plan.tunings.size(), 1);
  const Tuning& tuning = plan.tunings[0];
  EXPECT_EQ(tuning.kind + tuning.architecture + tuning.revision + tuning.device + tuning.schedule_digest,
            "cudasm_86r1carddigest");
  EXPECT_EQ(tuning.picks, expected.tunings[0].picks);
  EXPECT_EQ(tuning.code.at("tile").view(), "machine code");
  EXPECT_EQ(tuning.code.at("empty").size, 0);
}

TEST(Plan, KeepsEverything) {
  const std::string bytes = written(example());
  EXPECT_TRUE(looks_like_plan(bytes));
  expect_example(read(bytes));
  EXPECT_TRUE(written(read(bytes)) == bytes);
}

TEST(Plan, OpensAtAnyAddress) {
  const Blob shifted = Blob::copy_of(" " + written(example()));
  expect_example(read_plan(shifted.slice(1, shifted.size - 1), "memory"));
}

TEST(Plan, WeightsAreAlignedAndNotCopied) {
  const Blob bytes = Blob::copy_of(written(example()));
  const ptrdiff_t offset = read_plan(bytes, "").graph->value(1).constant()->bytes().data.get() - bytes.data.get();
  EXPECT_TRUE(offset > 0 && offset < static_cast<ptrdiff_t>(bytes.size) && offset % 64 == 0) << offset;
}

TEST(Plan, EqualSectionsAreStoredOnce) {
  PlanData plan = example();
  const uint64_t data_size = number_at(written(plan), 24);
  plan.tunings[0].code["again"] = Blob::copy_of("machine code");
  EXPECT_EQ(number_at(written(plan), 24), data_size);
}

TEST(Plan, FormatOneAlwaysOpens) {
  const PlanData plan = read_plan(map_file(STORED_PLANS "/format_1.bin"), "stored");
  const auto outputs = reference::run(*plan.graph, {{"x", Tensor::of_reals(DType::f32, {1, 1, 4}, {1, 2, -3, 4})}});
  EXPECT_EQ(outputs.at(0), Tensor::of_reals(DType::f32, {1, 2, 2}, {5, -0.0, 5, 4}));
  EXPECT_EQ(outputs.at(2), Tensor::of_integers(DType::i32, {2}, {3, 7}));
  expect_example(plan);
}

TEST(Plan, AnyChangedByteIsNoticed) {
  const std::string good = written(example());
  for (size_t at = 0; at < good.size(); ++at) {
    std::string bytes = good;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << (at % 8)));
    ASSERT_TRUE(fails_with([&] { read(bytes); }, {"net.plan", at < 8 ? "not a Kiln plan" : "damaged"})) << at;
  }
}

TEST(Plan, AnyOtherLengthIsNoticed) {
  const std::string good = written(example());
  for (size_t size = 8; size < good.size(); ++size) {
    ASSERT_TRUE(fails_with([&] { read(good.substr(0, size)); }, {"net.plan", "cut short"})) << size;
  }
  EXPECT_TRUE(fails_with([&] { read(""); }, {"net.plan", "empty", "kiln build"}));
  EXPECT_TRUE(fails_with([&] { read(good + "\n"); }, {"net.plan", "damaged"}));
}

TEST(Plan, ANewerOneAsksForAnUpdate) {
  std::string bytes = written(example());
  bytes[8] = 2;
  EXPECT_TRUE(fails_with([&] { read(resealed(bytes)); }, {"newer Kiln", "format is 2", "update"}));
  for (const std::string name : {"Softmax", "logarithm", "max"}) {
    bytes = written(example());
    bytes[bytes.find(name)] = 'Q';
    EXPECT_TRUE(fails_with([&] { read(resealed(bytes)); }, {"newer Kiln", "Q" + name.substr(1), "update"}));
  }
}

TEST(Plan, NonsenseUnderRightChecksumsOpensOrIsRefused) {
  const std::string good = written(example());
  int refused = 0;
  for (size_t at = 64; at < 64 + number_at(good, 16); ++at) {
    std::string bytes = good;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << (at / 4 % 8)));
    try {
      read(resealed(bytes));
    } catch (const Failure& failure) {
      ASSERT_EQ(failure.fault(), Fault::input) << failure.what();
      ASSERT_TRUE(std::string_view(failure.what()).starts_with("net.plan: the plan ")) << failure.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Plan, AMisalignedListIsRefused) {
  const std::string good = written(example());
  // The stride of the first window is the list {1}. Four bytes on, its 1 reads as the length of another list.
  const std::string_view list_of_one("\1\0\0\0\1\0\0\0\0\0\0\0", 12);
  int refused = 0;
  for (size_t at = 64; at < 64 + number_at(good, 16); at += 4) {
    const size_t target = at + static_cast<uint32_t>(number_at(good, at));
    if (target % 8 != 4 || target >= good.size() || !good.substr(target).starts_with(list_of_one)) continue;
    std::string bytes = good;
    const auto moved = static_cast<uint32_t>(target + 4 - at);
    std::memcpy(&bytes[at], &moved, sizeof(moved));
    refused += fails_with([&] { read(resealed(bytes)); }, {"a list of numbers is out of place"}) ? 1 : 0;
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace kiln
