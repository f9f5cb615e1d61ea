#include "import/einsum.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "import/broadcast.h"
#include "import/formulas.h"

namespace kiln {
namespace {

/// A tensor with a character for each axis. The axes of an ellipsis get the codes 1, 2, ... from the right.
struct Labelled {
  Value value;
  std::string labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
  Shape sizes(const std::string& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(value.dim(axis(label)));
    return shape;
  }
  Value ordered(const std::string& order) const {
    Ints axes;
    for (const char label : order) axes.push_back(axis(label));
    return transpose(value, axes);
  }
};

bool contains(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string only(std::string labels, const std::string& others, bool shared = true) {
  std::erase_if(labels, [&](char label) { return contains(others, label) != shared; });
  return labels;
}

std::string except(const std::string& labels, const std::string& others) { return only(labels, others, false); }

std::string ellipsis_labels(int64_t count) {
  std::string labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

std::string spelled_out(std::string term, int64_t ellipsis_axes) {
  const size_t dots = term.find("...");
  const std::string letters = dots == std::string::npos ? term : term.substr(0, dots) + term.substr(dots + 3);
  if (!std::ranges::all_of(letters, [](unsigned char c) { return std::isalpha(c) != 0; })) {
    fail("\"{}\" is no term of an equation, which has letters and at most one \"...\"", term);
  }
  return dots == std::string::npos ? term : term.replace(dots, 3, ellipsis_labels(ellipsis_axes));
}

/// A label that comes twice takes the diagonal.
Labelled labelled(Value x, const std::string& term) {
  const std::string labels = spelled_out(term, x.rank() + 3 - std::ssize(term));
  if (std::ssize(labels) != x.rank()) fail("the term \"{}\" does not fit {}", term, x.type().text());
  std::string distinct;
  Reindex diagonal{{}, {}, Shape(x.rank(), 0), Ints(x.rank(), 1)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!contains(distinct, labels[axis])) distinct += labels[axis], diagonal.shape.push_back(x.dim(axis));
    diagonal.follows.push_back(static_cast<int64_t>(distinct.find(labels[axis])));
    x.graph().require(Check::Relation::equal, x.dim(axis), diagonal.shape[diagonal.follows.back()],
                      "a diagonal needs equal sides");
  }
  return {distinct == labels ? x : x.graph().add(diagonal, {x}), distinct};
}

Labelled summed_except(const Labelled& x, const std::string& kept) {
  Ints axes;
  for (const char label : except(x.labels, kept)) axes.push_back(x.axis(label));
  return axes.empty() ? x : Labelled{remove_axes(sum(x.value, axes), axes), only(x.labels, kept)};
}

/// Sums over the labels that `kept` lacks.
Labelled contracted(Labelled a, Labelled b, const std::string& kept) {
  // An axis of size 1 that broadcasts is as good as none.
  const auto drop_broadcasts = [](Labelled& x, const Labelled& other) {
    for (const char label : only(x.labels, other.labels)) {
      if (x.value.dim(x.axis(label)) == 1 && other.value.dim(other.axis(label)) != 1)
        x = summed_except(x, except(x.labels, {label}));
    }
  };
  drop_broadcasts(a, b);
  drop_broadcasts(b, a);
  Shape a_shape = a.value.shape();
  Shape b_shape = b.value.shape();
  for (const char label : only(a.labels, b.labels)) {
    Dim& size = a_shape[a.axis(label)];
    size = b_shape[b.axis(label)] = broadcast_size(a.value.graph(), size, b_shape[b.axis(label)]);
  }
  a.value = stretched_to(a.value, a_shape);
  b.value = stretched_to(b.value, b_shape);
  a = summed_except(a, b.labels + kept);
  b = summed_except(b, a.labels + kept);
  const std::string batch = only(only(a.labels, b.labels), kept);
  const std::string inner = except(a.labels, kept);
  const std::string rows = except(a.labels, b.labels);
  const std::string columns = except(b.labels, a.labels);
  for (const char label : inner) {
    a.value.graph().require(Check::Relation::equal, a.value.dim(a.axis(label)), b.value.dim(b.axis(label)),
                            "axes with one label must agree");
  }
  const auto matrices = [&](const Labelled& x, const std::string& down, const std::string& across) {
    return reshape(x.ordered(batch + down + across),
                   x.sizes(batch) + Shape{product(x.sizes(down)), product(x.sizes(across))});
  };
  const Value left = matrices(a, rows, inner);
  const Value right = matrices(b, inner, columns);
  const Value result = inner.empty() ? left * right : matmul(left, right);
  return {reshape(result, sizes_between(result, 0, std::ssize(batch)) + a.sizes(rows) + b.sizes(columns)),
          batch + rows + columns};
}

}  // namespace

Value einsum(std::string equation, const std::vector<Value>& inputs) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(inputs))
    fail("\"{}\" needs a term for each of {} inputs", equation, inputs.size());

  std::string once = only(terms, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");
  std::erase_if(once, [&](char label) { return std::ranges::count(terms, label) > 1; });
  std::ranges::sort(once);
  std::vector<Labelled> operands;
  std::string all;
  for (const Value input : inputs) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    all += except(operands.emplace_back(labelled(input, term)).labels, all);
  }
  const int64_t ellipsis_axes = std::ssize(only(all, ellipsis_labels(most_axes)));
  const std::string output =
      spelled_out(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis_axes);
  if (only(all, output).size() != output.size())
    fail("the result of \"{}\" must have distinct labels of the inputs", equation);

  Labelled total = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string kept = output;
    for (size_t later = i + 1; later < operands.size(); ++later) kept += operands[later].labels;
    total = contracted(total, operands[i], kept);
  }
  return summed_except(total, output).ordered(output);
}

}  // namespace kiln
