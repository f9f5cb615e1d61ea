// Small networks, and running them against the reference.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>

#include "graph/builder.h"
#include "runtime/engine.h"

namespace kiln::testing {

/// Uniform in [-scale, scale]; small and not negative for an integer type.
Tensor noise(DType dtype, const Ints& shape, uint32_t seed, double scale = 1);

/// A graph under construction, with seeded weights.
struct Net {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();

  Value input(const Shape& shape, DType dtype = DType::f32) const;
  Value weights(const Ints& shape, double scale = 1) const;
  /// Padded to keep the size, with no bias.
  Value conv(Value x, int64_t filters, int64_t size = 1) const;
  Value bias(Value x) const;
  void output(Value value) const;
  /// Named as the inputs are, and in the model's own types and order of axes.
  std::map<std::string, Tensor> inputs_at(const Bindings& sizes) const;
};

Value relu(Value x);

/// Tunes the graph as it is, without simplifying it.
std::shared_ptr<const runtime::Engine> engine_for(const Net& net, const std::shared_ptr<Device>& device,
                                                  const PlanOptions& options = {.effort = 0});

::testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance);

/// Runs the context, converting to and from its ports as `options` say, and compares every output with the
/// reference's. The tolerance is relative to the largest element.
::testing::AssertionResult runs_right(runtime::Context& context, const Net& net, const Bindings& sizes = {},
                                      const PlanOptions& options = {});

}  // namespace kiln::testing
