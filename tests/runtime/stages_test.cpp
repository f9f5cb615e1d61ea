// Graphs in which the host takes part, on the simulated GPU, the CPU, and a real GPU if there is one.
#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "api/steps.h"
#include "backend/devices.h"
#include "compile/tuner.h"
#include "reference/reference.h"
#include "runtime/scheduling.h"
#include "support/failure.h"
#include "support/gpu.h"
#include "support/networks.h"
#include "support/simulated_device.h"

namespace kiln::testing {
namespace {

using runtime::Context;

constexpr Interval any_count{0, INT32_MAX};

Value whole(Graph& graph, int64_t value, DType dtype = DType::i64) {
  return constant(graph, Tensor::of_integers(dtype, {}, {value}));
}
Value yes(Graph& graph) { return whole(graph, 1, DType::boolean); }
Value size_value(Graph& graph, const Dim& size) { return graph.add(Sizes{{size}, {}}); }
Value total(Value x) { return reshape(reduce(Reduce::Kind::sum, reshape(x, {product(x.shape())}), {0}), {}); }
Value result(Value call, int64_t index, const Type& type, const Ints& measured = {}) {
  return call.graph().add(Result{index, type, measured}, {call});
}

Dim measure(Value number, const std::string& name, Interval bounds = any_count, const Dim& usual = 2) {
  Dim symbol = Dim::symbol(name, bounds);
  number.graph().stamp = {std::make_shared<SourceNode>(SourceNode{"count " + name, "NonZero"})};
  number.graph().add(Measure{{symbol}, {usual}}, {reshape(number, {1})});
  number.graph().stamp = {};
  return symbol;
}

Value first_rows(Value x, const Dim& count) {
  x.graph().require(Check::Relation::at_most, count, x.dim(0), "there must be enough rows");
  return slice(x, 0, 0, count);
}

std::vector<std::shared_ptr<Device>> with_real_devices(const std::shared_ptr<Device>& simulated) {
  std::vector<std::shared_ptr<Device>> devices{simulated, open_cpu(1)};
  if (const std::shared_ptr<Device> gpu = try_open_cuda()) devices.push_back(gpu);
  return devices;
}

/// A loop's body, with its iteration.
struct LoopBody : Net {
  Value iteration = input({}, DType::i64);
};

/// `size` is an input whose value the tests choose, unlike the others'.
class Stages : public ::testing::Test, public Net {
 protected:
  void start(Context& context, int64_t number, const Bindings& sizes = {}) {
    given = inputs_at(sizes);
    given["x0"] = Tensor::of_integers(DType::i64, {}, {number});
    for (size_t i = 0; i < given.size(); ++i) api::set_tensor(context, i, given.at(strf("x{}", i)));
    context.enqueue();
  }

  void expect_right(Context& context, int64_t number, const Bindings& sizes = {}, double tolerance = 1e-4) {
    start(context, number, sizes);
    const std::vector<Tensor> wanted = reference::run(*graph, given);
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_TRUE(is_close(context.output(i), wanted[i], tolerance)) << "output " << i << " at " << number;
      EXPECT_EQ(context.output_shape(i), wanted[i].shape());
    }
  }

  void expect_right_everywhere(const Ints& numbers, const Bindings& sizes = {}) {
    for (const std::shared_ptr<Device>& each : with_real_devices(device)) {
      Context context(engine_for(*this, each));
      for (const int64_t number : numbers) expect_right(context, number, sizes);
    }
  }

  Value loop(Value limit, const Net& body, int64_t carried, std::vector<Value> arguments) const {
    arguments.insert(arguments.begin(), {limit, yes(*graph)});
    return graph->add(Loop{{body.graph}, carried}, arguments);
  }
  StagedSchedule schedule(const PlanOptions& options = {}) const {
    return runtime::schedule_for(*graph, options, "cuda");
  }

  std::shared_ptr<SimulatedDevice> device = std::make_shared<SimulatedDevice>();
  Value size = input({}, DType::i64);
  std::map<std::string, Tensor> given;
};

TEST_F(Stages, IndependentMeasuresShareOneWait) {
  const Value x = relu(matmul(input({8, 4}), weights({4, 4})));
  output(first_rows(x, measure(size, "?1")) * 2);
  output(relu(first_rows(x, measure(size + 1, "?2"))));
  expect_right_everywhere({3, 0, 7, 3});
  const StagedSchedule staged = schedule();
  EXPECT_EQ(staged.stages.size(), 2);
  EXPECT_EQ(std::ranges::count_if(staged.main.instructions,
                                  [](const Instruction& each) { return std::holds_alternative<ReadBack>(each); }),
            1);
}

TEST_F(Stages, ShapesThatDependOnDataAreKnownAfterTheRun) {
  output(first_rows(input({Dim::symbol("rows"), 4}), measure(size, "?1", {0, 100})));
  const auto engine = engine_for(*this, device);
  EXPECT_EQ(engine->dims().size(), 1);
  Context context(engine);
  const auto shape = [&] { context.output_shape(0); };
  EXPECT_TRUE(fails_with(shape, {"\"y0\" depends on data", "\"count ?1\"", "run the network"}));
  expect_right(context, 5, {{"rows", 8}});
  context.set_shape(1, {9, 4});
  EXPECT_TRUE(fails_with(shape, {"depends on data"}));
  EXPECT_EQ(context.output(0).shape(), (Ints{5, 4}));

  EXPECT_TRUE(fails_with([&] { start(context, -1, {{"rows", 8}}); }, {"\"count ?1\"", "-1", "from 0 to 100"}));
  EXPECT_TRUE(fails_with([&] { start(context, 9, {{"rows", 8}}); }, {"enough rows", "\"count ?1\"", "rows = 8"}));
  EXPECT_TRUE(fails_with([&] { context.output(0); }, {"has no value"}));
  const Memory memory = device->allocate(128);
  for (const int offset : {0, 4}) {
    context.bind_output(0, memory.get() + offset, 64);
    for (const int64_t count : {4, 2, 0}) expect_right(context, count, {{"rows", 8}});
    EXPECT_TRUE(
        fails_with([&] { start(context, 5, {{"rows", 8}}); }, {"\"y0\"", "f32[5, 4]", "80 bytes", "64 are bound"}));
    context.wait();
    EXPECT_EQ(device->real(memory.get())[offset + 64], std::byte{0xFF});
  }
}

TEST_F(Stages, AMeasuredNumberMayBeNegative) {
  const Dim start = measure(size, "?1", {INT64_MIN, INT64_MAX}, -5);
  output(graph->add(Iota{3, start}));
  expect_right_everywhere({-7, 0, int64_t{1} << 40});
}

TEST_F(Stages, AnImageCrossesAsItLiesAndWeightsAreHeldOnce) {
  const Value kernel = weights({8, 8, 1, 1}, 0.5);
  const Conv pointwise{{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  const Value image = relu(graph->add(pointwise, {input({4, 8, 3, 3}), kernel}));
  const Value one = cast(apply(Fn::less, {total(image), scalar(image, 1e9)}), DType::i64);
  output(graph->add(pointwise, {first_rows(image, measure(size * one, "?1")), kernel}));
  const PlanOptions half{.precision = Precision::fp16, .effort = 0};
  const std::vector<Variable> variables = schedule(half).variables;
  EXPECT_EQ(std::ranges::count_if(
                variables, [](const Variable& each) { return each.storage.lies_as({DType::f16, {0, 2, 3, 1}}); }),
            1);
  Context context(engine_for(*this, device, half));
  expect_right(context, 3, {}, 1e-2);
  EXPECT_LT(context.memory().weights, 2 * 8 * 8 * 2);
}

TEST_F(Stages, ASumStaysWideAcrossStages) {
  const Value large = total(input({64}) * 0 + 30000);
  const Dim count = measure(size + cast(large * 0, DType::i64), "?1");
  output(relu(broadcast_to(reshape(large, {1}), {count}) + 1) * 0.5);
  Context context(engine_for(*this, device, {.precision = Precision::fp16, .effort = 0}));
  expect_right(context, 3);
}

TEST_F(Stages, OnlyTheModelsPortsTakeItsOptions) {
  const Value x = input({1, 8, 2, 3});
  const LoopBody body;
  body.output(yes(*body.graph));
  body.output(relu(body.conv(body.input(x.shape()), 8)));
  output(result(loop(size + 1, body, 1, {x}), 0, x.type()));
  output(x);
  const PlanOptions options{.precision = Precision::fp16, .half_io = true, .channels_last_io = true, .effort = 0};
  Context context(engine_for(*this, device, options));
  EXPECT_TRUE(runs_right(context, *this, {}, options));
}

TEST_F(Stages, ABranchGivesItsOwnShapesAndTestsItsOwnChecks) {
  const Dim rows = Dim::symbol("rows");
  const Value x = input({rows, 4});
  const Value w = weights({4, 4});
  const Net then, otherwise;
  const Value own = then.input({Dim::symbol("?own"), 4});
  then.output(matmul(first_rows(own, 3), then.input({4, 4})));
  then.output(own);
  const Value same = otherwise.input(x.shape());
  otherwise.input({4, 4});
  otherwise.output(same);
  otherwise.output(same);
  const Value call = graph->add(If{{then.graph}, {otherwise.graph}}, {cast(size, DType::boolean), x, w});
  output(result(call, 0, {DType::f32, {Dim::symbol("?1"), 4}}, {0}) + 1);
  output(result(call, 1, x.type()));
  expect_right_everywhere({1, 0, 1}, {{"rows", 5}});
  EXPECT_TRUE(schedule().groups[1].operands.at(1).constant);

  Context context(engine_for(*this, device, {.effort = 1}));
  expect_right(context, 0, {{"rows", 2}});
  EXPECT_TRUE(fails_with([&] { start(context, 1, {{"rows", 2}}); }, {"enough rows"}));
}

TEST_F(Stages, AResultOfAnotherShapeIsRefused) {
  const Net then, otherwise;
  then.output(then.weights({2}));
  otherwise.output(otherwise.weights({3}));
  output(result(graph->add(If{{then.graph}, {otherwise.graph}}, {cast(size, DType::boolean)}), 0, {DType::f32, {2}}));
  Context context(engine_for(*this, device));
  EXPECT_TRUE(fails_with([&] { start(context, 0); }, {"result 0", "size of 3", "needs 2"}));
  expect_right(context, 1);
}

TEST_F(Stages, ALoopOfFixedShapesNeitherWaitsNorRecordsAgain) {
  const Dim steps = Dim::symbol("steps");
  const Value xs = input({steps, 4});
  const LoopBody body;
  const Value state = body.input({1, 4});
  const Value x = body.graph->add(Gather{0}, {body.input(xs.shape()), body.iteration});
  const Value next = apply(Fn::tanh, {matmul(state, body.weights({4, 4}, 0.3)) + x});
  for (const Value each : {yes(*body.graph), next, next}) body.output(each);
  const Value call = loop(size_value(*graph, steps), body, 1, {weights({1, 4}), xs});
  output(result(call, 0, state.type()));
  output(result(call, 1, {DType::f32, {steps, 1, 4}}));
  expect_right_everywhere({0}, {{"steps", 300}});

  Context context(engine_for(*this, device));
  for (int run = 0; run < 2; ++run) expect_right(context, 0, {{"steps", 9}});
  const int allocations = device->allocations, recordings = device->recordings, launches = device->launches;
  context.enqueue();
  EXPECT_EQ(device->launches, launches);
  EXPECT_EQ(device->allocations, allocations);
  EXPECT_EQ(device->recordings, recordings);

  const std::vector<runtime::LayerProfile> layers = context.profile();
  EXPECT_EQ(std::ranges::find(layers, "MatMul", &runtime::LayerProfile::op)->flops, 9 * 2 * 4 * 4);
  EXPECT_GE(context.memory().arena, context.memory().live_peak);
  EXPECT_GE(context.memory().live_peak, 9 * 4 * 4);
}

TEST_F(Stages, CarriedValuesMayBeSwappedSharedAndPassedThrough) {
  const Value x = input({3});
  const LoopBody body;
  const Value a = body.input({3}), b = body.input({3}), c = body.input({3});
  const Value earlier = body.input({}, DType::i64);
  const Value captured = body.input({3});
  const Value sum = a + c;
  for (const Value each : {yes(*body.graph), b, sum, sum, body.iteration, earlier, captured, a}) body.output(each);
  const Value call = loop(size, body, 4, {x, x, weights({3}), size, x});
  for (int64_t i = 0; i < 3; ++i) output(result(call, i, x.type()));
  output(result(call, 3, size.type()));
  const Dim count = Dim::symbol("?1", any_count);
  output(result(call, 4, {DType::i64, {count}}, {0}));
  for (const int64_t i : {5, 6}) output(result(call, i, {DType::f32, {count, 3}}));
  output(graph->outputs[0].value);
  expect_right_everywhere({5, 0, 1, -3, 2});
}

TEST_F(Stages, ALoopWithoutALimitGrowsWhatItCarriesAndStacks) {
  const LoopBody body;
  const Value rows = body.input({Dim::symbol("?rows", any_count), 2});
  const Value last = body.input({}, DType::i64);
  const Value row = body.weights({1, 2}) * cast(body.iteration, DType::f32);
  body.output(apply(Fn::less, {body.iteration, last}));
  body.output(concat({rows, row}, 0));
  body.output(total(rows));
  body.output(slice(row, 1, 0, 0));
  const Value call = loop(whole(*graph, INT64_MAX), body, 1, {weights({0, 2}), size});
  const Dim count = Dim::symbol("?2", any_count);
  output(result(call, 0, {DType::f32, {Dim::symbol("?1", any_count), 2}}, {0}));
  output(result(call, 1, {DType::f32, {count}}, {0}));
  output(result(call, 2, {DType::f32, {count, 1, 0}}));
  expect_right_everywhere({0, 70, 4});
}

TEST_F(Stages, WhatALoopAddsToIsNotCopiedEachTime) {
  // Both start from one tensor, so only one of them can grow where that lies.
  const Value start = relu(input({1, 2, 3}));
  const LoopBody body;
  const Value a = body.input({1, Dim::symbol("?a"), 3}), b = body.input({1, Dim::symbol("?b"), 3});
  const Value row = body.weights({1, 1, 3}) * cast(body.iteration, DType::f32);
  for (const Value each : {yes(*body.graph), concat({a, row}, 1), concat({b, row + 1, row}, 1)}) body.output(each);
  const Value call = loop(size, body, 2, {start, start});
  output(result(call, 0, {DType::f32, {1, Dim::symbol("?1"), 3}}, {1}));
  output(result(call, 1, {DType::f32, {1, Dim::symbol("?2"), 3}}, {1}));
  output(start * cast(size_value(*graph, Dim::symbol("?1")), DType::f32));
  expect_right_everywhere({60, 0, 3});
  EXPECT_LT(device->recordings, 20);
}

TEST_F(Stages, AValueThatGrowsAlongAnInnerAxisIsRight) {
  const LoopBody body;
  body.output(yes(*body.graph));
  body.output(concat({body.input({2, Dim::symbol("?a")}), body.weights({2, 1})}, 1));
  output(result(loop(size, body, 1, {input({2, 2})}), 0, {DType::f32, {2, Dim::symbol("?1")}}, {1}));
  expect_right_everywhere({3});
}

TEST_F(Stages, LoopsNestAndMeasureAnewEachTime) {
  const Value x = input({6, 2});
  const LoopBody inner, outer;
  const Value sum = inner.input({});
  inner.output(yes(*inner.graph));
  inner.output(sum + total(first_rows(inner.input(x.shape()), measure(inner.iteration, "?1"))));
  const Value before = outer.input({});
  const Value call =
      outer.graph->add(Loop{{inner.graph}, 1}, {outer.iteration, yes(*outer.graph), before, outer.input(x.shape())});
  outer.output(yes(*outer.graph));
  outer.output(result(call, 0, sum.type()) * 0.5);
  output(result(loop(size, outer, 1, {total(x), x}), 0, sum.type()));
  expect_right_everywhere({7, 0, 3});
}

/// Grows a graph of matrices with four columns. Integers alone decide sizes and control, so rounding cannot.
struct RandomControl : Net {
  std::mt19937* random = nullptr;
  std::vector<Value> matrices, numbers;

  size_t below(size_t count) const { return (*random)() % count; }
  Value matrix() const { return matrices[matrices.size() - 1 - below(below(matrices.size()) + 1)]; }
  Value number_below(const Dim& count) const {
    const Value mixed = numbers[below(numbers.size())] + size_value(*graph, matrix().dim(0));
    return apply(Fn::mod, {mixed, size_value(*graph, count)});
  }
  Dim fresh_size() const { return Dim::symbol(strf("?{}", (*random)()), {0, 1 << 20}); }

  void grow(int steps, int depth) {
    while (steps-- > 0) {
      const Value x = matrix();
      switch (below(depth > 0 ? 8 : 6)) {
        case 0: matrices.push_back(apply(Fn::tanh, {x + weights({1, 4})})); break;
        case 1: matrices.push_back(matmul(x, weights({4, 4}, 0.5))); break;
        case 2: matrices.push_back(concat({x, below(2) == 0 ? matrices[0] : weights({1, 4})}, 0)); break;
        case 3: matrices.push_back(slice(x, 1, 3, 4, -1)); break;
        case 4: matrices.push_back(x + apply(Fn::tanh, {total(matrix())})); break;
        case 5:
          matrices.push_back(
              first_rows(x, measure(number_below(x.dim(0) + 1), *fresh_size().symbol_name(), {0, 1 << 20})));
          break;
        default: add_call(below(2) == 0, depth - 1);
      }
    }
  }

  Body body_for(const std::vector<Value>& arguments, bool loops, int depth) const {
    RandomControl body{.random = random};
    if (loops) body.numbers.push_back(body.input({}, DType::i64));
    for (size_t i = 0; i < 3; ++i) {
      const bool own = (loops && i < 2) || below(2) == 0;
      body.matrices.push_back(body.input({own ? fresh_size() : arguments[i].dim(0), 4}));
    }
    body.numbers.push_back(body.input({}, DType::i64));
    body.grow(static_cast<int>(below(5)), depth);
    if (loops) body.output(below(2) == 0 ? yes(*body.graph) : cast(body.number_below(3), DType::boolean));
    body.output(body.matrix());
    body.output(body.matrix());
    body.output(reduce(Reduce::Kind::sum, body.matrix(), {0}));
    return {body.graph};
  }

  void add_call(bool loops, int depth) {
    std::vector<Value> inputs{matrix(), matrix(), below(2) == 0 ? matrix() : weights({2, 4}), number_below(5)};
    const Body first = body_for(inputs, loops, depth);
    const Op op = loops ? Op(Loop{first, 2}) : If{first, body_for(inputs, loops, depth)};
    inputs.insert(inputs.begin(), cast(number_below(loops ? 5 : 2), DType::boolean));
    if (loops) inputs.insert(inputs.begin(), number_below(4));
    const Value call = graph->add(op, inputs);
    for (const int64_t i : {0, 1}) matrices.push_back(result(call, i, {DType::f32, {fresh_size(), 4}}, {0}));
    const Value sums =
        loops ? result(call, 2, {DType::f32, {fresh_size(), 1, 4}}, {0}) : result(call, 2, {DType::f32, {1, 4}});
    matrices.push_back(reshape(sums, {sums.dim(0), 4}));
  }
};

TEST_F(Stages, RandomGraphsAgreeWithTheReference) {
  for (uint32_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    RandomControl net{.random = &random};
    net.numbers = {net.input({}, DType::i64)};
    net.matrices = {net.input({Dim::symbol("rows"), 4})};
    net.grow(8, 2);
    for (int i = 0; i < 3; ++i) net.output(net.matrix());
    graph = net.graph;
    Context context(engine_for(*this, seed % 2 == 0 ? device : open_cpu(1)));
    for (const int64_t number : {0, 1, 2}) expect_right(context, number, {{"rows", 3 + number}}, 1e-3);
  }
}

TEST_F(Stages, StackedValuesMustKeepTheirShape) {
  const LoopBody body;
  body.output(yes(*body.graph));
  body.output(body.graph->add(Iota{measure(body.iteration, "?1")}));
  output(result(loop(size, body, 0, {}), 0, {DType::i64, {Dim::symbol("?2", any_count), Dim::symbol("?3", any_count)}},
                {0, 1}));
  Context context(engine_for(*this, device));
  EXPECT_TRUE(fails_with([&] { start(context, 2); }, {"one shape", "[0]", "iteration 1 gave [1]"}));
  for (const int64_t limit : {0, 1}) expect_right(context, limit);
}

TEST_F(Stages, SeedsNeverRepeatAndEachContextHasTheSameLowHalves) {
  const LoopBody body;
  body.output(yes(*body.graph));
  body.output(body.graph->add(Seed{}));
  output(result(loop(whole(*graph, 4), body, 0, {}), 0, {DType::u64, {4}}));
  const auto engine = engine_for(*this, device);
  std::array<std::set<int64_t>, 2> seen;
  for (std::set<int64_t>& seeds : seen) {
    Context context(engine);
    for (int run = 0; run < 3; ++run) {
      start(context, 0);
      for (int64_t i = 0; i < 4; ++i) seeds.insert(context.output(0).integer_at(i) & UINT32_MAX);
    }
  }
  EXPECT_EQ(seen[0].size(), 12);
  EXPECT_EQ(seen[0], seen[1]);
}

TEST_F(Stages, ACapturingStreamIsRefusedBeforeAnyWork) {
  output(graph->add(Iota{measure(size + 1, "?1")}));
  Context context(engine_for(*this, device));
  expect_right(context, 1);
  const int launches = device->launches;
  device->capturing = true;
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"count ?1\"", "CUDA graph", "not capturing"}));
  context.wait();
  EXPECT_EQ(device->launches, launches);
}

TEST_F(Stages, MemoryOfSizesThatNoLongerComeIsGivenBack) {
  const Value ramp = cast(graph->add(Iota{measure(size, "?1")}), DType::f32);
  output(total(first_rows(ramp, measure(cast(total(ramp * 0), DType::i64) + 1, "?2"))));
  Context context(engine_for(*this, device));
  expect_right(context, 4000);
  const size_t most = context.memory().arena;
  for (int run = 0; run < 20; ++run) expect_right(context, 10);
  expect_right(context, 200);
  EXPECT_LT(context.memory().arena, most - 8000);
}

TEST_F(Stages, OnlySoundGuessesAreTimed) {
  const Value x = input({6, 4});
  const Dim mended = measure(size, "?mended", any_count, 1);
  const Dim broken = measure(size, "?broken", any_count, 1);
  graph->require(Check::Relation::equal, mended, 5, "it must be 5");
  graph->require(Check::Relation::equal, broken * broken, 1000000, "it must be 1000");
  output(relu(first_rows(x, mended)));
  output(relu(first_rows(x, measure(size, "?clamped", {0, 3}, 100))));
  output(graph->add(Iota{broken}));
  output(graph->add(Iota{measure(size, "?huge", any_count, 1 << 30)}));
  std::set<Bindings> timed;
  const auto note = [&](const Bindings& sizes) { return timed.insert(sizes), 1e-3; };
  device->kernels = {{.name = "one", .seconds = note}, {.name = "other"}};
  engine_for(*this, device, {.effort = 1});
  timed.erase(Bindings{});
  EXPECT_EQ(timed, (std::set<Bindings>{{{"?mended", 5}}, {{"?clamped", 3}}}));
}

TEST_F(Stages, OutputsThatAreHandedOverStayAsTheyAre) {
  output(size + 1);
  Context context(engine_for(*this, device));
  EXPECT_TRUE(fails_with([&] { context.take_output(0); }, {"has no value"}));
  const auto value_in = [&](const Blob& blob) {
    context.wait();
    int64_t value = 0;
    std::memcpy(&value, device->real(blob.data.get()), sizeof value);
    return value;
  };
  Blob last;
  int allocations = 0, recordings = 0;
  for (int64_t run = 0; run < 8; ++run) {
    if (run == 2) allocations = device->allocations, recordings = device->recordings;
    start(context, run);
    EXPECT_EQ(run > 0 ? value_in(last) : 0, run);
    last = context.take_output(0);
  }
  EXPECT_EQ(device->allocations, allocations);
  EXPECT_EQ(device->recordings, recordings);

  std::vector<Blob> kept;
  for (int64_t run = 0; run < 8; ++run) {
    start(context, run);
    kept.push_back(context.take_output(0));
  }
  for (int64_t run = 0; run < 8; ++run) EXPECT_EQ(value_in(kept[run]), run + 1);
}

}  // namespace
}  // namespace kiln::testing
