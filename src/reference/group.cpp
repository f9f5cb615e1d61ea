#include "reference/group.h"

#include <optional>

#include "core/error.h"
#include "reference/formula.h"

namespace kiln::reference {
namespace {

Tensor tabulate_group(const Group& group, const std::vector<Strided>& inputs, const Ints* positions,
                      const Bindings& sizes) {
  ensure(inputs.size() == group.input_count(), "a group got the wrong number of inputs");
  const Ints shape = kiln::evaluate(group.output.shape, sizes);
  const auto first_extra = inputs.begin() + std::ssize(group.operands);
  const std::optional<Tensor> product =
      positions == nullptr ? whole_product(group.op, inputs, shape, sizes) : std::nullopt;
  const Formula main = product ? formula(Identity{}, {Operand(product->strided())}, shape, sizes)
                               : formula(group.op, {inputs.begin(), first_extra}, shape, sizes);
  const Operands extras(first_extra, inputs.end());
  const bool needs_main = group.epilogue.uses_input(0);
  const Formula fused{group.epilogue.dtype(),
                      [&, main, epilogue = Calculator(group.epilogue),
                       values = std::vector<Scalar>(extras.size() + 1)](const Ints& index) mutable {
                        if (needs_main) values[0] = main.at(index);
                        for (size_t i = 0; i < extras.size(); ++i) values[i + 1] = extras[i].at(index);
                        return epilogue(values);
                      }};
  return tabulate(fused, is_floating(fused.dtype) ? DType::f64 : fused.dtype, shape, positions);
}

}  // namespace

Tensor evaluate(const Group& group, const std::vector<Strided>& inputs, const Bindings& sizes) {
  return tabulate_group(group, inputs, nullptr, sizes);
}

Tensor sample(const Group& group, const std::vector<Strided>& inputs, const Ints& positions, const Bindings& sizes) {
  return tabulate_group(group, inputs, &positions, sizes);
}

}  // namespace kiln::reference
