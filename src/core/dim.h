// Symbolic dimensions: canonical integer expressions over bounded, named symbols.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kiln {

/// The value of each symbol.
using Bindings = std::map<std::string, int64_t, std::less<>>;
using Ints = std::vector<int64_t>;

/// Both ends are included. The ends of int64_t stand for "unbounded".
struct Interval {
  int64_t least = 0;
  int64_t greatest = 0;
  bool operator==(const Interval&) const = default;
};

inline constexpr Interval any_size{1, INT32_MAX};

/// A polynomial with integer coefficients over atoms. Equal forms are equal for all values of the symbols; unequal
/// forms may still agree for some, or even all.
class Dim {
 public:
  struct Atom;
  struct Term {
    int64_t coefficient = 0;
    std::vector<std::shared_ptr<const Atom>> factors;  ///< Sorted by text, and never empty.
  };

  Dim() = default;
  Dim(int64_t value) : constant_(value) {}  // NOLINT(google-explicit-constructor): numbers are dimensions.
  static Dim symbol(const std::string& name, Interval bounds = any_size);

  bool is_constant() const { return !terms_; }
  /// Only for a constant.
  int64_t value() const;
  /// The name, if this is a bare symbol.
  std::optional<std::string> symbol_name() const;
  Interval bounds() const;
  /// The greatest number known to divide every value; 0 for the constant 0.
  int64_t known_factor() const;
  bool multiple_of(int64_t divisor) const { return known_factor() % divisor == 0; }

  int64_t evaluate(const Bindings& bindings) const;
  /// Replaces each symbol by what `replace` makes of it.
  Dim substitute(const std::function<Dim(const Atom&)>& replace) const;
  void collect_symbols(std::map<std::string, Interval>& symbols) const;
  std::string text() const;

  int64_t constant_term() const { return constant_; }
  const std::vector<Term>& terms() const;

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
  Dim& operator+=(const Dim& other) { return *this = *this + other; }
  Dim& operator*=(const Dim& other) { return *this = *this * other; }

 private:
  friend struct DimAlgebra;
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Dim::Atom {
  enum class Kind : uint8_t { symbol, floor_div, min, max };
  Kind kind = Kind::symbol;
  std::string name;  ///< Of a symbol.
  Dim left, right;   ///< Of the other kinds.
  Interval bounds;
  std::string text;  ///< Canonical, so it also orders and identifies atoms.
};

Dim floor_div(const Dim& a, const Dim& b);
inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
/// Has the sign of `b`.
inline Dim floor_mod(const Dim& a, const Dim& b) { return a - floor_div(a, b) * b; }
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// a / b, if that is provably a whole number.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);
inline bool provably_at_most(const Dim& a, const Dim& b) { return (b - a).bounds().least >= 0; }

using Shape = std::vector<Dim>;

Dim product(const Shape& shape);
bool is_static(const Shape& shape);
Ints evaluate(const Shape& shape, const Bindings& bindings = {});
inline Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }
/// Row-major strides.
Shape dense_strides(const Shape& shape);
/// "[batch, 3, 224, 224]"
std::string describe(const Shape& shape);

}  // namespace kiln
