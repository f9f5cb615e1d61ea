// The importers of ONNX's default domain. The table in docs/operators.md is made from these and coverage.cpp.
#pragma once

#include <span>
#include <string_view>

#include "import/onnx/call.h"

namespace kiln::onnx {

inline constexpr int64_t newest_opset = 29;

class Operator {
 public:
  constexpr Operator(std::string_view name, Value (*one)(Call&)) : name_(name), one_(one) {}
  constexpr Operator(std::string_view name, Values (*many)(Call&)) : name_(name), many_(many) {}
  constexpr Operator(std::string_view name, Items (*any)(Call&)) : name_(name), any_(any) {}

  std::string_view name() const { return name_; }
  Items operator()(Call& call) const {
    if (any_ != nullptr) return any_(call);
    const Values values = one_ != nullptr ? Values{one_(call)} : many_(call);
    return {values.begin(), values.end()};
  }

 private:
  std::string_view name_;
  Value (*one_)(Call&) = nullptr;
  Values (*many_)(Call&) = nullptr;
  Items (*any_)(Call&) = nullptr;
};

using Family = std::span<const Operator>;

Family elementwise_operators();
Family source_operators();
Family control_operators();
Family container_operators();
Family recurrent_operators();
Family movement_operators();
Family indexing_operators();
Family scatter_operators();
Family selection_operators();
Family running_operators();
Family reduction_operators();
Family product_operators();
Family window_operators();
Family resize_operators();
Family sampling_operators();
Family attention_operators();
Family quantize_operators();
Family signal_operators();
Family random_operators();
Family stepwise_operators();
Family packing_operators();
Family gguf_operators();
Family ngram_operators();

/// Stretches the inputs of an operator that broadcasts them against each other.
void stretch_inputs(std::string_view op, Items& inputs);

/// Null if there is none.
const Operator* find_operator(std::string_view name);
Names operator_names();

}  // namespace kiln::onnx
