// What a name in a model can stand for. Sequences and optionals exist only while importing: the graph sees tensors.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "import/foresight.h"

namespace kiln {

using Values = std::vector<Value>;

struct Item {
  enum class Kind : uint8_t {
    nothing,  ///< A gap, or an optional that is always empty.
    tensor,
    list,    ///< A sequence of known length: `parts` are its elements.
    packed,  ///< Any other: `parts` are all elements flattened into one vector, and i64[length, rank] of their shapes.
  };

  Item() = default;
  Item(Value tensor);  // NOLINT(google-explicit-constructor): tensors are items.
  static Item list_of(DType dtype, Values elements);

  explicit operator bool() const { return kind != Kind::nothing || static_cast<bool>(present); }
  bool is_sequence() const { return kind == Kind::list || kind == Kind::packed; }
  /// Fails if it is something else. `what` names it.
  Value tensor(std::string_view what) const;
  Item captured_by(Foresight& inside) const;

  Kind kind = Kind::nothing;
  DType dtype = DType::f32;
  Values parts;
  Outline shared;  ///< The sizes that all elements of a packed sequence are known to have.
  Value present;   ///< Only for an optional: a boolean of no axes.
};

using Items = std::vector<Item>;

/// How an item enters or leaves a body, as tensors.
struct Form {
  Item::Kind kind = Item::Kind::nothing;
  DType dtype = DType::f32;
  /// Of the tensor, of each element of a list, or of all those of a packed sequence.
  std::vector<Outline> outlines;
  bool optional = false;

  static Form of(const Item& item);
  /// Without the sizes that mean nothing outside the body.
  Form leaving(const Foresight& body) const;
  /// Of its tensors, with `open_size` for each size that it leaves open.
  std::vector<Type> types(const std::function<Dim()>& open_size) const;
  std::string text() const;
  bool operator==(const Form&) const = default;
};

/// The closest form that holds the items of both, if there is one.
std::optional<Form> common_form(const Form& a, const Form& b);
/// The form of a packed sequence that holds the elements of both, if they have one rank.
std::optional<Form> packed_form(const Form& a, const Form& b);
/// The tensors of an item that fits the form.
Values flattened(Graph& graph, const Item& item, const Form& form);
/// The reverse. Takes its tensors off the front of `tensors`.
Item assembled(const Form& form, std::span<const Value>& tensors);

Value truth(Graph& graph, bool value);

}  // namespace kiln
