// Random graphs of the operators that rules act on, in orders that nobody thought of.
#include <algorithm>

#include "simplify/sample.h"

namespace kiln::testing {
namespace {

class RandomNet : public Sample {
 public:
  explicit RandomNet(unsigned seed) : Sample(seed) {
    values_.push_back(input({seed % 2 == 0 ? Dim::symbol("n") : 1, 2, 3, 2}));
    for (int i = 0; i < 14; ++i) values_.push_back(grow(below(3) == 0 ? any() : values_.back()));
  }

  std::vector<Value> outputs() { return {values_.back(), any()}; }

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(random() % limit); }
  Value any() { return values_[below(values_.size())]; }

  /// A constant that broadcasts to `x`, or an earlier value of its shape.
  Value partner(Value x) {
    if (const Value other = any(); other.shape() == x.shape() && below(2) == 0) return other;
    if (below(3) == 0) return scalar(x, static_cast<double>(below(4) - 1));
    Ints shape(4, 1);
    const int64_t axis = below(2) == 0 ? 1 : 1 + below(3);
    shape[axis] = x.dim(axis).value();
    return weights(shape);
  }

  Value grow(Value x) {
    const int64_t axis = 1 + below(3);
    const int64_t size = x.dim(axis).value();
    switch (below(17)) {
      case 0: return x + partner(x);
      case 1: return partner(x) - x;
      case 2:
      case 3: return x * partner(x);
      case 4: return x * call(Fn::sigmoid, below(2) == 0 ? x : partner(x));
      case 5: return conv(x, below(2) == 0 ? 8 : 2) / 4;
      case 6: return conv(x, 2, 3, 1) / 8;
      case 7: return matmul(x, weights({x.dim(3).value(), below(2) == 0 ? 8 : 3}));
      case 8: {
        Ints order{0, 1, 2, 3};
        std::swap(order[axis], order[1 + below(3)]);
        return transpose(x, order);
      }
      case 9: return reshape(x, {x.dim(0), x.dim(3), x.dim(1), x.dim(2)});
      case 10: return below(2) == 0 ? slice(x, axis, size - 1, size, -1) : slice(x, axis, size / 2, size - size / 2);
      case 11: return concat({broadcast_to(partner(x), x.shape()), x}, axis);
      case 12: return broadcast_to(mean(x, {axis}), x.shape());
      case 13: return x / call(Fn::sqrt, mean(x * x, {axis}) + 0.5);
      case 14: return softmax(x, axis);
      case 15: return graph.add(Gather{axis}, {x, integers({2}, {below(size), below(size + 1) - 1})});
      default: return matmul(softmax(matmul(x / 4, transpose(x, {0, 1, 3, 2})), below(4) == 0 ? 2 : 3), x);
    }
  }

  std::vector<Value> values_;
};

TEST(RandomGraphs, KeepTheirOutputsAndHaveNoDeadNodes) {
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomNet net(seed);
    net.tolerance = 1e-4;
    net.simplified(net.outputs());
    std::vector<bool> used(net.result->nodes().size());
    for (const Output& output : net.result->outputs) used[output.value.id()] = true;
    for (const Value input : net.result->inputs()) used[input.id()] = true;
    for (const Node& node : net.result->nodes()) {
      for (const Value input : node.inputs) used[input.id()] = true;
    }
    EXPECT_EQ(std::ranges::count(used, false), 0) << net.result->text();
  }
}

}  // namespace
}  // namespace kiln::testing
