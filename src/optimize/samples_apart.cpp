#include "optimize/samples_apart.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "graph/builder.h"
#include "graph/given_graph.h"
#include "graph/symbols.h"

namespace kiln {
namespace {

/// Where the samples lie in a tensor: the size of the axis is `outer`, times the batch, times something else.
struct Seat {
  int64_t axis = 0;
  Dim outer = 1;
  bool operator==(const Seat&) const = default;
};

[[noreturn]] void fail_mixing() { fail("it may mix the samples"); }

void expect_apart(bool holds) {
  if (!holds) fail_mixing();
}

/// Whether every slice along the axis is the same.
bool is_uniform(Value value, int64_t axis) {
  if (value.dim(axis) == 1) return true;
  if (const auto* op = value.as<Reindex>()) return std::ranges::count(op->follows, axis) == 0;
  if (value.as<Map>() != nullptr) {
    return std::ranges::all_of(value.node().inputs,
                               [&](Value x) { return x.as<Map>() == nullptr && is_uniform(x, axis); });
  }
  const Tensor* tensor = value.constant();
  if (tensor == nullptr || tensor->count() == 0) return false;
  const std::string_view bytes = tensor->bytes().view();
  const size_t piece = dense_strides(tensor->shape())[axis] * size_of(tensor->dtype());
  const size_t run = piece * tensor->shape()[axis];
  for (size_t at = 0; at < bytes.size(); at += run) {
    if (bytes.substr(at, run - piece) != bytes.substr(at + piece, run - piece)) return false;
  }
  return true;
}

class Separation {
 public:
  Separation(const Graph& from, Dim batch, Dim slice, Graph& to)
      : from_(from), batch_(std::move(batch)), slice_(std::move(slice)), to_(to) {}

  void run() {
    for (const Node& node : from_.nodes()) {
      try {
        add(from_.value(node.id));
      } catch (const Failure& failure) {
        throw node.origin.empty() ? failure : failure.within(describe(node.origin));
      }
    }
    for (const auto& [name, value] : from_.outputs) {
      if (seat_of(value) != Seat() || value.dim(0) != batch_)
        fail("the batch is not the first axis of output \"{}\"", name);
      to_.outputs.push_back({name, moved_[value.id()]});
    }
  }

 private:
  const std::optional<Seat>& seat_of(Value value) const { return seats_[value.id()]; }

  void add(Value value) {
    if (is_control(value.node().op)) fail("the host or a plugin takes part in it");
    Node node = value.node();
    for (Value& input : node.inputs) input = moved_[input.id()];
    to_.stamp = node.origin;
    const bool reads_samples =
        std::ranges::any_of(value.node().inputs, [&](Value x) { return seat_of(x).has_value(); });
    const std::optional<Seat> seat = reads_samples ? passed_on(value, node) : introduced(value);
    if (seat) resize(node.op, seat->axis);
    seats_.push_back(seat);
    moved_.push_back(add_node(to_, std::move(node)));
    const auto name = batch_.symbol_name();
    if (name && symbols_used_by(moved_.back().node()).contains(*name)) fail("it depends on the size of the batch");
  }

  /// An input brings samples, and a broadcast to an open batch makes some that are all alike.
  std::optional<Seat> introduced(Value value) const {
    if (value.as<Input>() != nullptr && value.rank() > 0 && value.dim(0) == batch_) return Seat();
    for (int64_t axis = 0; !batch_.is_constant() && value.as<Reindex>() != nullptr && axis < value.rank(); ++axis) {
      if (value.dim(axis) == batch_ && is_uniform(value, axis)) return Seat{axis};
    }
    return std::nullopt;
  }

  Dim resized(const Dim& size) const {
    const std::optional<Dim> each = exact_quotient(size, batch_);
    expect_apart(each.has_value());
    return *each * slice_;
  }

  void resize(Op& op, int64_t axis) const {
    if (auto* input = std::get_if<Input>(&op)) input->type.shape[axis] = slice_;
    if (auto* scaling = std::get_if<Resize>(&op)) scaling->step[axis] = scaling->divisor[axis] = 1;
    std::visit(
        [&]<class T>(T& each) {
          if constexpr (requires { each.shape[axis] = slice_; }) each.shape[axis] = resized(each.shape[axis]);
        },
        op);
  }

  /// Of operands that meet element by element along the seat's axis. `copy` gets a slice of those that are alike for
  /// all samples.
  Seat shared_seat(Value value, Node& copy) {
    const std::vector<Value>& inputs = value.node().inputs;
    const Seat seat = *seat_of(*std::ranges::find_if(inputs, [&](Value x) { return seat_of(x).has_value(); }));
    for (size_t i = 0; i < inputs.size(); ++i) {
      expect_apart(seat_of(inputs[i]) ? seat_of(inputs[i]) == seat : is_uniform(inputs[i], seat.axis));
      if (seat_of(inputs[i]) || inputs[i].dim(seat.axis) == 1) continue;
      Shape shape = inputs[i].shape();
      shape[seat.axis] = resized(shape[seat.axis]);
      copy.inputs[i] = broadcast_to(slice(copy.inputs[i], seat.axis, 0, 1), shape);
    }
    return seat;
  }

  Seat reshaped_seat(Value value, const Seat& seat) const {
    const Shape& before = value.input(0).shape();
    Dim outer = product({before.begin(), before.begin() + seat.axis}) * seat.outer;
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      if (exact_quotient(value.dim(axis), outer * batch_)) return {axis, outer};
      const std::optional<Dim> rest = exact_quotient(outer, value.dim(axis));
      expect_apart(rest.has_value());
      outer = *rest;
    }
    fail_mixing();
  }

  Seat product_seat(Value value, Node& copy) {
    const std::optional<Seat>& left = seat_of(value.input(0));
    const std::optional<Seat>& right = seat_of(value.input(1));
    if (left && !right && left->axis == value.rank() - 2) return *left;
    if (right && !left && right->axis == value.rank() - 1) return *right;
    const Seat seat = shared_seat(value, copy);
    expect_apart(seat.axis < value.rank() - 2);
    return seat;
  }

  Seat gathered_seat(Value value, int64_t axis) const {
    const std::optional<Seat>& data = seat_of(value.input(0));
    const std::optional<Seat>& indices = seat_of(value.input(1));
    if (!data) return {axis + indices->axis, indices->outer};
    expect_apart(!indices && data->axis != axis);
    return {data->axis < axis ? data->axis : data->axis + value.input(1).rank() - 1, data->outer};
  }

  Seat passed_on(Value value, Node& copy) {
    if (value.as<Map>() != nullptr) return shared_seat(value, copy);
    if (value.as<MatMul>() != nullptr) return product_seat(value, copy);
    if (const auto* op = value.as<Gather>()) return gathered_seat(value, op->axis);
    if (value.as<Concat>() != nullptr || value.as<Attention>() != nullptr) {
      const Seat seat = shared_seat(value, copy);
      expect_apart(value.as<Concat>() != nullptr ? seat.axis != value.as<Concat>()->axis : seat.axis < 2);
      return seat;
    }
    const std::vector<Value>& inputs = value.node().inputs;
    expect_apart(std::none_of(inputs.begin() + 1, inputs.end(), [&](Value x) { return seat_of(x).has_value(); }));
    Seat seat = *seat_of(inputs[0]);
    if (value.as<Reshape>() != nullptr) return reshaped_seat(value, seat);
    if (const auto* op = value.as<Reindex>()) {
      const int64_t axis = op->follows[seat.axis];
      expect_apart(axis >= 0 && std::ranges::count(op->follows, axis) == 1 && op->start[seat.axis] == 0 &&
                   op->step[seat.axis] == 1 && value.dim(axis) == inputs[0].dim(seat.axis));
      return {axis, seat.outer};
    }
    expect_apart(leaves_alone(value, seat.axis) && value.dim(seat.axis) == inputs[0].dim(seat.axis));
    return seat;
  }

  static bool leaves_alone(Value value, int64_t axis) {
    if (const auto* op = value.as<Reduce>()) return std::ranges::count(op->axes, axis) == 0;
    if (const auto* op = value.as<Norm>()) return std::ranges::count(op->axes, axis) == 0;
    if (const auto* op = value.as<Softmax>()) return op->axis != axis;
    if (const auto* op = value.as<Accumulate>()) return op->axis != axis;
    if (const auto* op = value.as<Resize>()) return op->keeps(axis);
    if (value.as<Sort>() != nullptr) return axis != value.rank() - 1;
    if (value.as<Conv>() != nullptr || value.as<ConvTranspose>() != nullptr || value.as<Pool>() != nullptr)
      return axis == 0;
    return value.as<Identity>() != nullptr || value.as<BitCast>() != nullptr || value.as<Stretch>() != nullptr;
  }

  const Graph& from_;
  Dim batch_, slice_;
  Graph& to_;
  // By node.
  std::vector<std::optional<Seat>> seats_;
  std::vector<Value> moved_;
};

}  // namespace

SamplesApart with_batch_of(const Graph& graph, const Dim& slice) {
  const auto first = std::ranges::find_if(graph.inputs(), [](Value input) { return input.rank() > 0; });
  if (first == graph.inputs().end()) return {.obstacle = "no input has a batch"};
  SamplesApart result{first->dim(0), std::make_unique<Graph>()};
  try {
    if (result.batch.bounds().greatest <= 1) fail("the batch is 1");
    Separation(graph, result.batch, slice, *result.graph).run();
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input) throw;
    return {result.batch, nullptr, failure.what()};
  }
  return result;
}

}  // namespace kiln
