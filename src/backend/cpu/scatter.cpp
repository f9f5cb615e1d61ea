// Each thread reads all the indices in order and updates only its own part of the result, so duplicates need no locks.
#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/scalar.h"

namespace kiln::cpu {
namespace {

struct Scattering {
  struct Part {
    int64_t first_row, end_row, first_column, end_column;
  };

  /// `update(to, from, columns)` combines one row.
  template <class T, class Update>
  void each_row(const Part& part, const Update& update) const {
    T* const to = static_cast<T*>(result.data) + part.first_column * result.strides[1];
    const T* const from = static_cast<const T*>(updates.data) + part.first_column * updates.strides[1];
    const auto* const rows = static_cast<const int64_t*>(indices.data);
    const int64_t to_pitch = result.strides[0];
    const int64_t from_pitch = updates.strides[0];
    for (int64_t k = 0, count = indices.shape[0], step = indices.strides[0]; k < count; ++k) {
      const int64_t row = rows[k * step];
      if (row < part.first_row || row >= part.end_row) continue;
      update(to + row * to_pitch, from + k * from_pitch, part.end_column - part.first_column);
    }
  }

  template <class T, class Combine>
  void each_element(const Part& part, const Combine& combine) const {
    each_row<T>(part,
                [&, to_step = result.strides[1], from_step = updates.strides[1]](T* to, const T* from, int64_t n) {
                  for (int64_t i = 0; i < n; ++i) to[i * to_step] = combine(to[i * to_step], from[i * from_step]);
                });
  }

  bool has_long_rows() const { return result.shape[1] >= 16 && result.strides[1] == 1 && updates.strides[1] == 1; }

  template <class Bits>
  void replace(const Part& part) const {
    if (!has_long_rows()) return each_element<Bits>(part, [](Bits /*old*/, Bits update) { return update; });
    each_row<Bits>(part,
                   [](Bits* to, const Bits* from, int64_t count) { std::memcpy(to, from, count * sizeof(Bits)); });
  }

  /// Integers add and multiply as `Wrapping`.
  template <class T, class Wrapping = T>
  void combine(const Part& part) const {
    // Only NaN differs from itself.
    const auto is_nan = [](T x) { return x != x; };  // NOLINT(misc-redundant-expression)
    switch (kind) {
      case Scatter::Kind::add: return each_element<Wrapping>(part, std::plus<>());
      case Scatter::Kind::mul: return each_element<Wrapping>(part, std::multiplies<>());
      case Scatter::Kind::max: return each_element<T>(part, [&](T a, T b) { return b > a || is_nan(b) ? b : a; });
      default: return each_element<T>(part, [&](T a, T b) { return b < a || is_nan(b) ? b : a; });
    }
  }

  void run(const Part& part) const {
    if (kind == Scatter::Kind::replace) {
      switch (size_of(result.dtype)) {
        case 1: return replace<uint8_t>(part);
        case 2: return replace<uint16_t>(part);
        case 4: return replace<uint32_t>(part);
        default: return replace<uint64_t>(part);
      }
    }
    if (result.dtype == DType::f64) return combine<double>(part);
    if (result.dtype == DType::i64) return combine<int64_t, uint64_t>(part);
    if (result.dtype == DType::u64) return combine<uint64_t>(part);
    if (!has_long_rows()) return combine<float>(part);
    constexpr std::array functions{Fn::input, Fn::add, Fn::mul, Fn::max, Fn::min};
    const Simd::Map map = simd->map[static_cast<size_t>(functions[static_cast<size_t>(kind)])];
    each_row<float>(part, [map](float* to, const float* from, int64_t count) {
      const std::array<Rows, 2> in{{{to}, {from}}};
      map(in.data(), to, 0, 1, count);
    });
  }

  const Simd* simd;
  Scatter::Kind kind;
  Strided result, indices, updates;
};

}  // namespace

void plan_scatter(const Problem& problem, Passes& passes) {
  const Strided& data = problem.operands[0];
  const Destination& destination = problem.destination;
  const int64_t count = problem.operands[1].shape[0];
  if (count == 0) return add_map(data, destination, passes);
  Scatter::Kind kind = std::get<Scatter>(problem.op).kind;
  if (kind == Scatter::Kind::add && data.dtype == DType::boolean) kind = Scatter::Kind::max;
  const DType dtype = kind == Scatter::Kind::replace ? computed_as(data.dtype) : lane_type(data.dtype);
  const bool in_place = destination.expr.is_identity() && destination.out.dtype == dtype;
  const Scattering scattering{&passes.simd(), kind, in_place ? destination.out : passes.scratch(dtype, data.shape),
                              problem.operands[1], stored_in(dtype, problem.operands[2], passes)};
  add_map(data, store_in(scattering.result), passes);

  const int64_t rows = data.shape[0];
  const int64_t columns = data.shape[1];
  const int64_t parts = std::clamp<int64_t>(count * columns / 32768, 1, passes.threads());
  passes.add(parts, [=](int64_t part, Workspace& /*workspace*/) {
    // Columns share the work evenly, wherever the indices point.
    if (columns >= 256 * parts) return scattering.run({0, rows, columns * part / parts, columns * (part + 1) / parts});
    scattering.run({rows * part / parts, rows * (part + 1) / parts, 0, columns});
  });
  if (!in_place) add_map(scattering.result, destination, passes);
}

}  // namespace kiln::cpu
