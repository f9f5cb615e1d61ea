// Codes of a few bits, packed into words and unpacked again.
#include <algorithm>
#include <array>
#include <bit>

#include "import/onnx/operators.h"

namespace kiln::onnx {
namespace {

/// Codes are the digits of numbers, and those are laid end to end with `bits` bits each.
struct Digits {
  int64_t radix = 0;
  Ints place_values{1};
  int64_t bits = 0;

  explicit Digits(Call& c) {
    if (c.has("bits") == (c.has("radix") || c.has("group_size"))) {
      fail("it needs either the attribute \"bits\", or \"radix\" and \"group_size\"; export the model again");
    }
    radix = c.has("bits") ? int64_t{1} << std::min<int64_t>(c.positive("bits"), 9) : c.positive("radix");
    if (radix < 2 || radix > 256) fail("a code must have from 2 to 256 values; export the model again");
    for (int64_t more = c.positive("group_size", 1) - 1; more > 0; --more) {
      if (place_values.back() > INT64_MAX / radix / radix) fail("a group must fit in 63 bits; use smaller groups");
      place_values.push_back(place_values.back() * radix);
    }
    bits = std::bit_width(static_cast<uint64_t>(place_values.back() * radix - 1));
  }

  int64_t count() const { return std::ssize(place_values); }
  Value places(Graph& graph) const { return constant(graph, Tensor::of_integers(DType::u64, {count()}, place_values)); }
};

int64_t bits_of_word(DType dtype) {
  if (dtype != DType::u8 && dtype != DType::u32) fail("packed words must be u8 or u32, not {}", name_of(dtype));
  return 8 * static_cast<int64_t>(size_of(dtype));
}

/// Reads the last axis, whose u64 elements hold `from` bits each, as `count` numbers of `to` bits.
Value regrouped(Value x, int64_t from, int64_t to, const Dim& count) {
  const Value first_bit = x.graph().add(Iota{count, 0, to});
  const int64_t pieces = (to + from - 1) / from + (to % from == 0 || from % to == 0 ? 0 : 1);
  const auto at_least_0 = [](Value amount) { return cast(max(amount, scalar(amount, 0)), DType::u64); };
  Value y = scalar(x, 0);
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const Value source = first_bit / size_scalar(first_bit, from) + size_scalar(first_bit, piece);
    const Value lead = source * size_scalar(source, from) - first_bit;
    const Value rest = apply(Fn::shift_right, {gather(x, source, x.rank() - 1), at_least_0(-lead)});
    y = y | apply(Fn::shift_left, {rest, at_least_0(lead)});
  }
  return y & size_scalar(y, INT64_MAX >> (63 - to));
}

Value pack(Call& c) {
  const Digits digits(c);
  const DType dtype = c.dtype("output_type", DType::u8);
  const int64_t axis = c.axis(c[0].rank(), -1);
  const int last = c[0].rank() - 1;
  Value x = cast(swap_axes(c[0], axis, last), DType::u64);
  const Dim groups = ceil_div(x.dim(last), digits.count());
  x = pad(x, last, 0, groups * digits.count() - x.dim(last), Border::constant, scalar(x, 0));
  x = remove_axes(sum(split_axis(x, last, {groups, digits.count()}) * digits.places(c.graph()), {last + 1}),
                  {last + 1});
  const int64_t width = bits_of_word(dtype);
  return swap_axes(cast(regrouped(x, digits.bits, width, ceil_div(groups * digits.bits, width)), dtype), axis, last);
}

Value unpack(Call& c) {
  const Digits digits(c);
  const int64_t width = bits_of_word(c[0].dtype());
  const int64_t axis = c.axis(c[0].rank(), -1);
  const int last = c[0].rank() - 1;
  const Dim count = c.size(c[1], "the count");
  const Dim groups = ceil_div(count, digits.count());
  c.graph().require(Check::Relation::at_most, 0, count, "the count cannot be negative");
  c.graph().require(Check::Relation::equal, c[0].dim(axis), ceil_div(groups * digits.bits, width),
                    "the words must be as many as the count needs");
  const Value numbers = regrouped(cast(swap_axes(c[0], axis, last), DType::u64), width, digits.bits, groups);
  const Value codes =
      apply(Fn::rem, {insert_axes(numbers, {last + 1}) / digits.places(c.graph()), size_scalar(numbers, digits.radix)});
  return swap_axes(slice(merge_axes(cast(codes, DType::u8), last, last + 2), last, 0, count), axis, last);
}

constexpr auto packing_table = std::to_array<Operator>({
    {"Pack", pack},
    {"Unpack", unpack},
});

}  // namespace

Family packing_operators() { return packing_table; }

}  // namespace kiln::onnx
