#include "core/dim.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <compare>
#include <numeric>

#include "core/error.h"

namespace kiln {
namespace {

using Atom = Dim::Atom;
using Term = Dim::Term;

// Real shape arithmetic stays far below these; a model that squares sums over and over would not.
constexpr size_t most_terms = 256;
constexpr size_t longest_text = 16384;
constexpr size_t most_factors = 32;

[[noreturn]] void fail_overflow() { fail("a size does not fit in 64 bits; check the model's shapes"); }
[[noreturn]] void fail_too_complex() { fail("a size is too complex to follow; fix the input shapes with --shape"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_overflow();
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_overflow();
  return result;
}

int64_t floored(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero; check the model's shapes");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

bool unbounded(int64_t end) { return end == INT64_MIN || end == INT64_MAX; }

Interval interval_sum(Interval a, Interval b) {
  const auto add = [](int64_t x, int64_t y, int64_t unknown) {
    int64_t sum = 0;
    return x == unknown || y == unknown || __builtin_add_overflow(x, y, &sum) ? unknown : sum;
  };
  return {add(a.least, b.least, INT64_MIN), add(a.greatest, b.greatest, INT64_MAX)};
}

Interval interval_product(Interval a, Interval b) {
  const auto multiply = [](int64_t x, int64_t y) -> int64_t {
    if (x == 0 || y == 0) return 0;
    int64_t result = 0;
    if (!unbounded(x) && !unbounded(y) && !__builtin_mul_overflow(x, y, &result)) return result;
    return (x < 0) == (y < 0) ? INT64_MAX : INT64_MIN;
  };
  const auto [least, greatest] = std::minmax({multiply(a.least, b.least), multiply(a.least, b.greatest),
                                              multiply(a.greatest, b.least), multiply(a.greatest, b.greatest)});
  return {least, greatest};
}

Interval interval_quotient(Interval a, Interval b) {
  if (b.least <= 0) return {INT64_MIN, INT64_MAX};
  const auto divide = [](int64_t x, int64_t y) { return unbounded(x) ? x : floored(x, y); };
  return {std::min(divide(a.least, b.least), divide(a.least, b.greatest)),
          std::max(divide(a.greatest, b.least), divide(a.greatest, b.greatest))};
}

bool atom_before(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->text < b->text;
}

bool term_before(const Term& a, const Term& b) {
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
}

bool same_factors(const Term& a, const Term& b) {
  return std::ranges::equal(a.factors, b.factors, [](const auto& x, const auto& y) { return x->text == y->text; });
}

/// The terms, with the constant as one that has no factors.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms = dim.terms();
  if (dim.constant_term() != 0) terms.push_back({dim.constant_term(), {}});
  return terms;
}

/// Quotes a name that could be mistaken for an expression.
std::string symbol_text(const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c >= 0x80; };
  if (!name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 && std::ranges::all_of(name, plain)) {
    return name;
  }
  std::string text = "'";
  for (const char c : name) text += c == '\'' ? "''" : std::string(1, c);
  return text + "'";
}

}  // namespace

struct DimAlgebra {
  static Dim sum_of(std::vector<Term> terms) {
    std::ranges::sort(terms, term_before);
    Dim dim;
    std::vector<Term> merged;
    for (Term& term : terms) {
      if (term.factors.empty()) {
        dim.constant_ = checked_add(dim.constant_, term.coefficient);
      } else if (!merged.empty() && same_factors(merged.back(), term)) {
        merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
      } else {
        merged.push_back(std::move(term));
      }
    }
    std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
    if (merged.size() > most_terms) fail_too_complex();
    if (!merged.empty()) dim.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
    return dim;
  }

  static Dim of(Atom atom) {
    if (atom.bounds.least == atom.bounds.greatest && !unbounded(atom.bounds.least)) return atom.bounds.least;
    if (atom.text.size() > longest_text) fail_too_complex();
    return sum_of({{1, {std::make_shared<const Atom>(std::move(atom))}}});
  }
};

namespace {

Dim binary_atom(Atom::Kind kind, const Dim& left, const Dim& right, Interval bounds) {
  constexpr std::array names = {"", "floor", "min", "max"};
  const auto grouped = [](const Dim& dim) {
    return dim.is_constant() || dim.symbol_name() ? dim.text() : strf("({})", dim.text());
  };
  const std::string text = kind == Atom::Kind::floor_div
                               ? strf("floor({}/{})", grouped(left), grouped(right))
                               : strf("{}({}, {})", names.at(static_cast<size_t>(kind)), left.text(), right.text());
  return DimAlgebra::of({kind, {}, left, right, bounds, text});
}

const Atom* lone_atom(const Dim& dim) {
  const auto& terms = dim.terms();
  return terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1 ? terms[0].factors[0].get()
                                                                                        : nullptr;
}

Dim floor_div_by_number(const Dim& a, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (Term term : a.terms()) {
    const bool divides = term.coefficient % divisor == 0;
    if (divides) term.coefficient /= divisor;
    (divides ? whole : rest).push_back(std::move(term));
  }
  const int64_t carried = floored(a.constant_term(), divisor);
  const int64_t remainder = a.constant_term() - carried * divisor;
  Dim outside = DimAlgebra::sum_of(std::move(whole)) + carried;
  if (rest.empty()) return outside;

  int64_t common = divisor;
  for (const Term& term : rest) common = std::gcd(common, term.coefficient);
  for (Term& term : rest) term.coefficient /= common;
  const Dim inside = DimAlgebra::sum_of(std::move(rest)) + remainder / common;
  divisor /= common;

  // floor((floor(x / p) + c) / q) = floor((x + c p) / (p q))
  const Atom* nested = lone_atom(inside);
  if (nested != nullptr && nested->kind == Atom::Kind::floor_div && nested->right.is_constant()) {
    return outside + floor_div(nested->left + nested->right * inside.constant_term(), nested->right * divisor);
  }
  return outside +
         binary_atom(Atom::Kind::floor_div, inside, divisor, interval_quotient(inside.bounds(), {divisor, divisor}));
}

Dim extremum(Atom::Kind kind, const Dim& a, const Dim& b) {
  const bool smaller = kind == Atom::Kind::min;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  // The intervals come first: a difference with an end of int64_t, as slices use, would overflow.
  if (x.greatest <= y.least) return smaller ? a : b;
  if (y.greatest <= x.least) return smaller ? b : a;
  const auto moderate = [](const Dim& dim) { return dim.constant_term() / (INT64_MAX / 4) == 0; };
  if (moderate(a) && moderate(b)) {
    if (provably_at_most(a, b)) return smaller ? a : b;
    if (provably_at_most(b, a)) return smaller ? b : a;
  }
  const auto absorbs = [kind](const Dim& outer, const Dim& inner) {
    const Atom* atom = outer.constant_term() == 0 ? lone_atom(outer) : nullptr;
    return atom != nullptr && atom->kind == kind && (atom->left == inner || atom->right == inner);
  };
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  const Interval bounds = smaller ? Interval{std::min(x.least, y.least), std::min(x.greatest, y.greatest)}
                                  : Interval{std::max(x.least, y.least), std::max(x.greatest, y.greatest)};
  return a.text() < b.text() ? binary_atom(kind, a, b, bounds) : binary_atom(kind, b, a, bounds);
}

int64_t evaluate_atom(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == Atom::Kind::symbol) {
    const auto found = bindings.find(atom.name);
    if (found == bindings.end()) fail("dimension \"{}\" has no size yet; set the shapes of the inputs", atom.name);
    return found->second;
  }
  const int64_t left = atom.left.evaluate(bindings);
  const int64_t right = atom.right.evaluate(bindings);
  if (atom.kind == Atom::Kind::floor_div) return floored(left, right);
  return atom.kind == Atom::Kind::min ? std::min(left, right) : std::max(left, right);
}

}  // namespace

Dim Dim::symbol(const std::string& name, Interval bounds) {
  return DimAlgebra::of({Atom::Kind::symbol, name, {}, {}, bounds, symbol_text(name)});
}

const std::vector<Term>& Dim::terms() const {
  static const std::vector<Term> none;
  return terms_ ? *terms_ : none;
}

int64_t Dim::value() const {
  if (terms_) fail_internal(strf("{} was taken for a constant", text()));
  return constant_;
}

std::optional<std::string> Dim::symbol_name() const {
  const Atom* atom = constant_ == 0 ? lone_atom(*this) : nullptr;
  if (atom == nullptr || atom->kind != Atom::Kind::symbol) return std::nullopt;
  return atom->name;
}

Interval Dim::bounds() const {
  Interval total{constant_, constant_};
  for (const Term& term : terms()) {
    Interval part{term.coefficient, term.coefficient};
    for (const auto& factor : term.factors) part = interval_product(part, factor->bounds);
    total = interval_sum(total, part);
  }
  return total;
}

int64_t Dim::known_factor() const {
  int64_t factor = constant_;
  for (const Term& term : terms()) factor = std::gcd(factor, term.coefficient);
  return std::abs(factor);
}

int64_t Dim::evaluate(const Bindings& bindings) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t part = term.coefficient;
    for (const auto& factor : term.factors) part = checked_mul(part, evaluate_atom(*factor, bindings));
    total = checked_add(total, part);
  }
  return total;
}

Dim Dim::substitute(const std::function<Dim(const Atom&)>& replace) const {
  Dim total = constant_;
  for (const Term& term : terms()) {
    Dim part = term.coefficient;
    for (const auto& atom : term.factors) {
      const Dim left = atom->left.substitute(replace);
      const Dim right = atom->right.substitute(replace);
      switch (atom->kind) {
        case Atom::Kind::symbol: part *= replace(*atom); break;
        case Atom::Kind::floor_div: part *= floor_div(left, right); break;
        case Atom::Kind::min: part *= min(left, right); break;
        case Atom::Kind::max: part *= max(left, right); break;
      }
    }
    total += part;
  }
  return total;
}

void Dim::collect_symbols(std::map<std::string, Interval>& symbols) const {
  for (const Term& term : terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::symbol) symbols[atom->name] = atom->bounds;
      atom->left.collect_symbols(symbols);
      atom->right.collect_symbols(symbols);
    }
  }
}

std::string Dim::text() const {
  if (!terms_) return std::to_string(constant_);
  std::string text;
  for (const Term& term : all_terms(*this)) {
    std::string part = join(term.factors, "*", [](const auto& atom) { return atom->text; });
    const std::string amount = std::to_string(term.coefficient).substr(term.coefficient < 0 ? 1 : 0);
    if (part.empty() || amount != "1") part = part.empty() ? amount : strf("{}*{}", amount, part);
    if (!text.empty()) text += term.coefficient < 0 ? " - " : " + ";
    if (text.empty() && term.coefficient < 0) text += '-';
    text += part;
  }
  return text;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  return a.terms_ == b.terms_ || std::ranges::equal(a.terms(), b.terms(), [](const Term& x, const Term& y) {
           return x.coefficient == y.coefficient && same_factors(x, y);
         });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms = all_terms(a);
  for (Term& term : all_terms(b)) terms.push_back(std::move(term));
  return DimAlgebra::sum_of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  std::vector<Term> terms;
  const std::vector<Term> right = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term term{checked_mul(x.coefficient, y.coefficient), {}};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_before);
      if (term.factors.size() > most_factors) fail_too_complex();
      terms.push_back(std::move(term));
    }
  }
  return DimAlgebra::sum_of(std::move(terms));
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  // Long division by the highest term, in an order that multiplication keeps.
  const auto highest = [](const Dim& dim) {
    return std::ranges::max(all_terms(dim), [](const Term& x, const Term& y) {
      return x.factors.size() != y.factors.size() ? x.factors.size() < y.factors.size() : term_before(y, x);
    });
  };
  const Term divisor = highest(b);
  Dim quotient;
  Dim rest = a;
  while (rest != 0) {
    const Term top = highest(rest);
    const int64_t times = floored(top.coefficient, divisor.coefficient);
    if (checked_mul(times, divisor.coefficient) != top.coefficient) return std::nullopt;
    if (!std::ranges::includes(top.factors, divisor.factors, atom_before)) return std::nullopt;
    Term step{times, {}};
    std::ranges::set_difference(top.factors, divisor.factors, std::back_inserter(step.factors), atom_before);
    const Dim part = DimAlgebra::sum_of({step});
    quotient += part;
    rest = rest - part * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is_constant()) {
    if (a.is_constant() || b == 0) return floored(a.constant_term(), b.value());
    return b.value() > 0 ? floor_div_by_number(a, b.value()) : floor_div(-a, -b);
  }
  if (auto quotient = exact_quotient(a, b)) return *quotient;
  return binary_atom(Atom::Kind::floor_div, a, b, interval_quotient(a.bounds(), b.bounds()));
}

Dim min(const Dim& a, const Dim& b) { return extremum(Atom::Kind::min, a, b); }
Dim max(const Dim& a, const Dim& b) { return extremum(Atom::Kind::max, a, b); }

Dim product(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies<>()); }

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

Ints evaluate(const Shape& shape, const Bindings& bindings) {
  Ints sizes;
  sizes.reserve(shape.size());
  for (const Dim& dim : shape) sizes.push_back(dim.evaluate(bindings));
  return sizes;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string describe(const Shape& shape) {
  return strf("[{}]", join(shape, ", ", [](const Dim& dim) { return dim.text(); }));
}

}  // namespace kiln
