#include "import/item.h"

#include <algorithm>

#include "core/error.h"
#include "import/formulas.h"

namespace kiln {
namespace {

bool holds_sequence(const Form& form) { return form.kind == Item::Kind::list || form.kind == Item::Kind::packed; }

/// Keeps the sizes on which both agree. False if the ranks differ.
bool meet(Outline& outline, const Outline& other) {
  if (outline.size() != other.size()) return false;
  for (size_t axis = 0; axis < outline.size(); ++axis) {
    if (outline[axis] != other[axis]) outline[axis].reset();
  }
  return true;
}

Values packed_parts(Graph& graph, const Item& list, const Form& form) {
  Values flat;
  Shape sizes;
  for (const Value element : list.parts) {
    flat.push_back(reshape(element, {product(element.shape())}));
    sizes.insert(sizes.end(), element.shape().begin(), element.shape().end());
  }
  return {flat.empty() ? zeros(graph, form.dtype, {0}) : concat(flat, 0),
          reshape(sizes_tensor(graph, sizes), {std::ssize(flat), std::ssize(form.outlines[0])})};
}

}  // namespace

Item::Item(Value tensor) {
  if (!tensor) return;
  kind = Kind::tensor;
  dtype = tensor.dtype();
  parts = {tensor};
}

Item Item::list_of(DType dtype, Values elements) {
  Item item;
  item.kind = Kind::list;
  item.dtype = dtype;
  item.parts = std::move(elements);
  for (const Value element : item.parts) {
    if (element.dtype() != dtype)
      fail("a sequence of {} cannot hold {}; add a Cast", name_of(dtype), element.type().text());
  }
  return item;
}

Value Item::tensor(std::string_view what) const {
  if (kind != Kind::tensor)
    fail("{} must be a tensor, but is {}; export the model again", what, Form::of(*this).text());
  return parts[0];
}

Item Item::captured_by(Foresight& inside) const {
  Item item = *this;
  for (Value& part : item.parts) part = inside.capture(part);
  if (present) item.present = inside.capture(present);
  return item;
}

Form Form::of(const Item& item) {
  Form form{item.kind, item.dtype, {}, static_cast<bool>(item.present)};
  for (const Value part : item.parts) form.outlines.emplace_back(part.shape().begin(), part.shape().end());
  if (item.kind == Item::Kind::packed) form.outlines = {item.shared};
  return form;
}

Form Form::leaving(const Foresight& body) const {
  Form form = *this;
  for (Outline& outline : form.outlines) {
    for (std::optional<Dim>& size : outline) {
      if (size && body.owns(*size)) size.reset();
    }
  }
  return form;
}

std::vector<Type> Form::types(const std::function<Dim()>& open_size) const {
  std::vector<Type> all;
  if (kind == Item::Kind::packed) {
    all = {{dtype, {open_size()}}, {DType::i64, {open_size(), std::ssize(outlines[0])}}};
  } else {
    for (const Outline& outline : outlines) {
      Type& type = all.emplace_back(Type{dtype, {}});
      for (const std::optional<Dim>& size : outline) type.shape.push_back(size ? *size : open_size());
    }
  }
  if (optional) all.push_back({DType::boolean, {}});
  return all;
}

std::string Form::text() const {
  if (kind == Item::Kind::nothing) return optional ? "an empty optional" : "missing";
  if (holds_sequence(*this)) return strf("a sequence of {}", name_of(dtype));
  const auto size_text = [](const std::optional<Dim>& size) { return size ? size->text() : std::string("?"); };
  return strf("{}[{}]", name_of(dtype), join(outlines[0], ", ", size_text));
}

std::optional<Form> packed_form(const Form& a, const Form& b) {
  // An empty list goes with elements of any type.
  if (a.dtype != b.dtype && !a.outlines.empty() && !b.outlines.empty()) return std::nullopt;
  Form form{Item::Kind::packed, a.outlines.empty() ? b.dtype : a.dtype, {}, a.optional || b.optional};
  for (const Form* each : {&a, &b}) {
    for (const Outline& outline : each->outlines) {
      if (form.outlines.empty()) form.outlines = {outline};
      if (!meet(form.outlines[0], outline)) return std::nullopt;
    }
  }
  return form.outlines.empty() ? std::nullopt : std::optional(form);
}

std::optional<Form> common_form(const Form& a, const Form& b) {
  Form form = a.kind == Item::Kind::nothing ? b : a;
  form.optional = a.optional || b.optional;
  if (a.kind == Item::Kind::nothing || b.kind == Item::Kind::nothing) return form;
  if (holds_sequence(a) != holds_sequence(b)) return std::nullopt;
  if (holds_sequence(a) && a.outlines.empty() && b.outlines.empty()) return form;
  if (a.kind != b.kind || a.outlines.size() != b.outlines.size()) return packed_form(a, b);
  if (a.dtype != b.dtype) return std::nullopt;
  for (size_t i = 0; i < form.outlines.size(); ++i) {
    if (!meet(form.outlines[i], b.outlines[i])) return std::nullopt;
  }
  return form;
}

Values flattened(Graph& graph, const Item& item, const Form& form) {
  Values tensors = item.parts;
  if (item.kind == Item::Kind::nothing) {
    for (const Type& type : form.types([] { return Dim(0); })) tensors.push_back(zeros(graph, type.dtype, type.shape));
    return tensors;
  }
  if (item.kind != form.kind) tensors = packed_parts(graph, item, form);
  if (form.optional) tensors.push_back(item.present ? item.present : truth(graph, true));
  return tensors;
}

Item assembled(const Form& form, std::span<const Value>& tensors) {
  const bool packed = form.kind == Item::Kind::packed;
  const size_t count = packed ? 2 : form.outlines.size();
  Item item;
  item.kind = form.kind;
  item.dtype = form.dtype;
  item.parts.assign(tensors.begin(), tensors.begin() + static_cast<std::ptrdiff_t>(count));
  if (packed) item.shared = form.outlines[0];
  if (form.optional) item.present = tensors[count];
  tensors = tensors.subspan(count + (form.optional ? 1 : 0));
  return item;
}

Value truth(Graph& graph, bool value) {
  return constant(graph, Tensor::of_integers(DType::boolean, {}, {value ? 1 : 0}));
}

}  // namespace kiln
