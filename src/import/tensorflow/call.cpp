#include "import/tensorflow/call.h"

#include <algorithm>

#include "core/error.h"
#include "import/tensorflow/tensors.h"
#include "import/words.h"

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

Ints last_to_second(int rank) {
  Ints order = axes_between(0, rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Ints second_to_last(int rank) {
  Ints order = axes_between(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_channels_last_view(Value x) { return x.rank() >= 4 && transposition(x) == second_to_last(x.rank()); }

std::string why_unsupported(std::string_view op) {
  if (is_among(op, "Enter RefEnter Exit LoopCond NextIteration While StatelessWhile") ||
      op.starts_with("TensorArray") || op.starts_with("TensorList")) {
    return "TensorFlow's loops are not supported; unroll it, cut it off with --output or --shape, or convert the model "
           "to ONNX";
  }
  if (op.starts_with("Decode") || op.starts_with("Parse") || op.starts_with("Queue") || op.starts_with("Iterator") ||
      op.ends_with("QueueV2") || op.ends_with("Iterator") || op == "ReadFile") {
    return "reading and decoding data is the caller's part; make a later tensor the input, as in --shape "
           "NAME=1x224x224x3";
  }
  if (op.find("Random") != std::string_view::npos || op.find("Rng") != std::string_view::npos ||
      op == "TruncatedNormal") {
    return "random numbers are not supported; save the model for inference, or make this tensor an input with --shape";
  }
  if (op == "XlaCallModule")
    return "it holds a program from JAX; export the model with TensorFlow's own operators, or as ONNX";
  return "the operator is not supported; cut it off with --output or --shape, or save the model without it";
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

Value channels_first(Value x) {
  expect_rank(x, 2, most_axes, "the input");
  if (is_channels_last_view(x)) return x.input(0);
  // A bias stays a plain constant.
  if (x.constant() != nullptr && product(x.shape()) == x.dim(-1)) return along_axis(x, 1, x.rank());
  return transpose(x, last_to_second(x.rank()));
}

Value channels_last(Value x) { return transpose(x, second_to_last(x.rank())); }

Beneath::Beneath(Values operands, bool always) : values(std::move(operands)) {
  for (const Value value : values) rank_ = std::max(rank_, value.rank());
  moved_ = rank_ >= 4 && std::ranges::any_of(values, [&](Value value) {
             return always || (value.rank() == rank_ && is_channels_last_view(value));
           });
  for (Value& value : values) {
    if (moved_ && value.rank() > 0) value = channels_first(with_rank(value, rank_));
  }
}

int64_t Beneath::axis(int64_t theirs) const {
  if (!moved_ || theirs == 0) return theirs;
  return theirs == rank_ - 1 ? 1 : theirs + 1;
}

const Operator& importer_for(const NodeDef& node) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> all;
    for (const Family family :
         {arithmetic_operators(), movement_operators(), indexing_operators(), layer_operators()}) {
      for (const Operator& each : family) {
        for (const std::string_view name : words_in(each.names)) {
          ensure(all.emplace(name, &each).second, "an operator has two importers");
        }
      }
    }
    return all;
  }();
  const auto found = by_name.find(node.op);
  if (found == by_name.end()) fail("{}", why_unsupported(node.op));
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name.starts_with('_')) continue;  // TensorFlow's notes to itself.
    for (const int64_t type : attribute.types) {
      if (!is_usable(type)) dtype_of(type);
    }
    if (attribute.types.empty() && !is_among(attribute.name, found->second->attributes) &&
        !(attribute.is_parameter && attribute.name == "T")) {
      fail("the attribute \"{}\" is not supported; save the model without it", attribute.name);
    }
    if (attribute.name == "data_format" && !attribute.texts.empty() &&
        !is_among(attribute.texts[0], "NHWC NCHW NDHWC NCDHW")) {
      fail("the data format \"{}\" is not supported; save the model with NHWC or NCHW", attribute.texts[0]);
    }
  }
  return *found->second;
}

}  // namespace kiln::tensorflow
