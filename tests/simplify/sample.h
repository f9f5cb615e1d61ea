#pragma once

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>

#include "graph/builder.h"

namespace kiln::testing {

/// A graph with random values, whose simplified form is compared with it through the reference.
class Sample {
 public:
  explicit Sample(unsigned seed = 1) : random(seed) {}

  /// Every open dimension is run at size 3.
  Value input(const Shape& shape, DType dtype = DType::f32);
  Value input(const Tensor& values);
  Value weights(const Ints& shape, DType dtype = DType::f32);
  Value reals(const Ints& shape, const std::vector<double>& values, DType dtype = DType::f32);
  Value integers(const Ints& shape, const Ints& values);
  Value conv(Value x, int64_t filters, int64_t size = 1, int64_t padding = 0, int64_t groups = 1);

  /// Expects the same outputs from the simplified graph, and lists its operators without sources and views. A Map
  /// shows as its expression in braces.
  std::string simplified(const std::vector<Value>& outputs, size_t most_steps = SIZE_MAX);
  /// The same, with just "Map" for a Map.
  std::string outline(const std::vector<Value>& outputs);
  /// The simplified graph's nodes of one operator.
  std::vector<Value> all(std::string_view op) const;

  Graph graph;
  std::unique_ptr<Graph> result;
  std::mt19937 random;
  double tolerance = 1e-5;  ///< Relative to an output's largest finite element.

 private:
  Tensor noise(DType dtype, const Ints& shape);
  std::string listing(bool expressions) const;

  std::map<std::string, Tensor> inputs_;
};

inline Value call(Fn fn, Value x) { return apply(fn, {x}); }
inline Value mean(Value x, const Ints& axes) { return reduce(Reduce::Kind::mean, x, axes); }
inline Value softmax(Value x, int64_t axis) { return x.graph().add(Softmax{axis}, {x}); }
Window square_window(int64_t size, int64_t stride = 1, int64_t padding = 0);

}  // namespace kiln::testing
