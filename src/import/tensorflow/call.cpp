#include "import/tensorflow/call.h"

#include "core/error.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

template <class T>
T single_value(const NodeDef& node, std::string_view name, std::vector<T> Attribute::* list,
               std::optional<T> otherwise) {
  const Attribute* attribute = node.attribute(name);
  if (attribute == nullptr && otherwise) return *otherwise;
  if (attribute == nullptr || (attribute->*list).size() != 1) {
    fail("the attribute \"{}\" is missing or has the wrong type; save the model again", name);
  }
  return (attribute->*list)[0];
}

}  // namespace

Value Call::operator[](size_t input) const {
  if (input >= inputs.size()) fail("input {} is missing; save the model again", input);
  return inputs[input];
}

Shape Call::sizes(size_t input, std::string_view what, Interval bounds) const {
  Value list = (*this)[input];
  if (!is_integer(list.dtype())) fail("{} must be integers, not {}", what, name_of(list.dtype()));
  list = foresight.fixed(list, strf("the length of {}", what));
  return foresight.measure(list, bounds, 1);
}

Dim Call::size(size_t input, std::string_view what, Interval bounds) const {
  const Shape all = sizes(input, what, bounds);
  if (all.size() != 1) fail("{} must be one number, not {}", what, all.size());
  return all[0];
}

Ints Call::fixed_integers(size_t input, std::string_view what) const {
  const Value list = (*this)[input];
  if (!is_integer(list.dtype())) fail("{} must be integers, not {}", what, name_of(list.dtype()));
  return foresight.ask_integers(list, what);
}

int64_t Call::fixed_axis(size_t input, int64_t rank) const {
  const Ints axes = fixed_integers(input, "the axis");
  if (axes.size() != 1) fail("it takes one axis, not {}", axes.size());
  return resolve_axis(axes[0], rank);
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return single_value(node, name, &Attribute::integers, otherwise);
}

double Call::real(std::string_view name, float otherwise) const {
  return single_value<double>(node, name, &Attribute::reals, otherwise);
}

std::string_view Call::text(std::string_view name, std::optional<std::string_view> otherwise) const {
  return single_value(node, name, &Attribute::texts, otherwise);
}

Ints Call::integers(std::string_view name) const {
  const Attribute* attribute = node.attribute(name);
  return attribute != nullptr ? attribute->integers : Ints{};
}

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && node.attribute(name) == nullptr) return *otherwise;
  return dtype_of(single_value<int64_t>(node, name, &Attribute::types, {}));
}

}  // namespace kiln::tensorflow
