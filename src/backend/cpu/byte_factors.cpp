#include "backend/cpu/byte_factors.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

constexpr int lift = 128;

Expr lifting() {
  Expr expr;
  expr.cast(expr.apply(Fn::add, expr.cast(expr.input(0, DType::i8), DType::f32), expr.real(lift, DType::f32)),
            DType::u8);
  return expr;
}

/// With `axis` counting the groups, and a new last axis for the channels of one.
Strided by_groups(Strided view, int64_t axis, int64_t groups, int64_t channels, int64_t pitch) {
  view.shape.push_back(channels);
  view.strides.push_back(view.strides[axis]);
  view.shape[axis] = groups;
  view.strides[axis] *= pitch;
  return view;
}

template <class Element>
void pack_as(const Panels& panels, int64_t panel, const Patch& matrix, std::span<const int64_t> tap_offsets,
             float* to) {
  constexpr int64_t count = sizeof(float) / sizeof(Element);
  const int64_t width = panels.width_of(panel);
  std::fill_n(to, panels.taps * panels.depth * width, 0.F);
  for (int64_t column = 0; column < panels.columns_of(panel); ++column) {
    uint32_t sum = 0;
    for (int64_t tap = 0; tap < panels.taps; ++tap) {
      const auto* from =
          static_cast<const int8_t*>(matrix.at(0, panel * panels.width + column).data) + tap_offsets[tap];
      float* word = to + tap * panels.depth * width + column;
      for (int64_t k = 0; k < panels.channels; k += count, word += width) {
        std::array<Element, count> elements{};
        for (int64_t i = 0; i < count && k + i < panels.channels; ++i) {
          elements[i] = from[(k + i) * matrix.row_stride];  // NOLINT(bugprone-signed-char-misuse): they are numbers.
          sum -= lift * elements[i];
        }
        std::memcpy(word, elements.data(), sizeof(float));
      }
    }
    if (panels.factors.lifted) {
      std::memcpy(to - panels.start_of(panel) + panels.start_of_sums(panel) + column, &sum, sizeof sum);
    }
  }
}

}  // namespace

Strided bytes_as_words(const Strided& view, int64_t axis, int64_t groups, const Panels& panels, Passes& passes) {
  const int64_t count = per_word(panels.factors.words);
  Ints order = other_axes(view, {axis});
  const auto in_whole_words = [&](int64_t other) { return view.shape[other] == 1 || view.strides[other] % count == 0; };
  const bool lies_right = count == 4 && !panels.factors.lifted && view.strides[axis] == 1 &&
                          panels.channels % count == 0 && std::ranges::all_of(order, in_whole_words);
  Strided elements = view;
  if (!lies_right) {
    const Strided distinct = without_repeats(view, order);
    Ints shape = distinct.shape;
    shape[axis] = groups * panels.depth * count;
    order.push_back(axis);
    elements = passes.scratch(count == 2 ? DType::i16 : DType::u8, shape, order);
    Destination destination = store_in(by_groups(elements, axis, groups, panels.channels, panels.depth * count));
    if (panels.factors.lifted) destination.expr = lifting();
    add_map(by_groups(distinct, axis, groups, panels.channels, panels.channels), destination, passes);
  }
  Strided words = broadcast(elements, view.shape);
  for (int64_t& stride : words.strides) stride /= count;
  words.dtype = DType::f32;
  words.shape[axis] = groups * panels.depth;
  words.strides[axis] = 1;
  return words;
}

bool has_small_pairs(const Strided& weights, int64_t axis) {
  const Walk lines({weights}, other_axes(weights, {axis}));
  const int64_t step = weights.strides[axis];
  for (int64_t line = 0; line < lines.count(); ++line) {
    const int8_t* first = static_cast<const int8_t*>(weights.data) + lines.offset(0, line);
    int largest = 0;
    for (int64_t k = 1; k < weights.shape[axis]; k += 2)
      largest = std::max(largest, std::abs(first[(k - 1) * step] + first[k * step]));
    if (largest > 128) return false;
  }
  return true;
}

void pack_byte_panel(const Panels& panels, int64_t panel, Patch matrix, std::span<const int64_t> tap_offsets,
                     float* to) {
  (panels.factors.words == Words::pairs ? pack_as<int16_t> : pack_as<int8_t>)(panels, panel, matrix, tap_offsets, to);
}

}  // namespace kiln::cpu
