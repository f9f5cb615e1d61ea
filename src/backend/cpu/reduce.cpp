#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/scalar.h"

namespace kiln::cpu {
namespace {

using Kind = Reduce::Kind;

constexpr int64_t most_results = 256;
/// Floats are summed in stretches of at most this length, and the stretches in double.
constexpr int64_t stretch = 512;

bool seeks_greatest(Kind kind) { return kind == Kind::max || kind == Kind::arg_max; }

template <class T>
T neutral(Kind kind, DType dtype) {
  if (kind < Kind::max) return kind == Kind::product ? 1 : 0;
  return seeks_greatest(kind) ? lowest_of<T>(dtype) : highest_of<T>(dtype);
}

/// Returns whether `value` is a new extreme.
template <class T>
bool fold_in(Kind kind, T& total, T value) {
  using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>;
  if (kind < Kind::max) {
    const auto a = static_cast<Wrapping>(total);
    const auto b = static_cast<Wrapping>(value);
    total = static_cast<T>(kind == Kind::product ? a * b : a + b);
    return false;
  }
  if (std::isnan(total) || (seeks_greatest(kind) ? value <= total : value >= total)) return false;
  total = value;
  return true;
}

/// A task takes neighbouring results through all their terms, in blocks. A block's columns follow memory, whether that
/// runs along the terms or across the results.
class Reduction {
 public:
  Reduction(const Simd& simd, const Reduce& op, const Expr& term, const std::vector<Strided>& inputs,
            const Destination& destination, const Ints& kept_axes)
      : simd_(&simd),
        kind_(op.kind),
        dtype_(term.dtype()),
        reads_directly_(term.is_identity()),
        term_(simd, term),
        inputs_(inputs),
        results_(inputs, kept_axes),
        terms_(inputs, in_memory_order(op.axes, inputs[0])),
        epilogue_(simd, destination, kept_axes, {}),
        across_(results_.run_length() >= 4 &&
                (terms_.run_length() < 4 || std::abs(results_.step(0)) < std::abs(terms_.step(0)))) {}

  void add_to(Passes& passes) const {
    const int64_t run = results_.run_length();
    int64_t width = std::clamp<int64_t>(4096 / std::max<int64_t>(terms_.count(), 1), 1, most_results);
    if (across_) width = std::clamp(round_up(results_.count() / passes.threads(), 16), int64_t{16}, most_results);
    width = std::min(width, run);
    const int64_t pieces = divide_up(run, width);
    passes.add_ranges(results_.count() / run * pieces, width * terms_.count(),
                      [=, *this](int64_t first, int64_t end, Workspace& workspace) {
                        for (int64_t piece = first; piece < end; ++piece) {
                          const int64_t at = piece % pieces * width;
                          with_wide_type(dtype_, [&]<class T>(T, DType wide) {
                            reduce<T>(wide, piece / pieces * run + at, std::min(width, run - at), workspace);
                          });
                        }
                      });
  }

 private:
  /// A block of terms in the given type, with adjacent columns.
  Patch terms(int64_t result, int64_t term, int64_t rows, int64_t columns, DType dtype, Workspace& workspace) const {
    auto* patches = workspace.get<Patch>(Workspace::Use::patches, std::ssize(inputs_));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Patch whole{inputs_[i].data, inputs_[i].dtype, results_.step(i), terms_.step(i)};
      patches[i] = (across_ ? whole.transposed() : whole).moved(results_.offset(i, result) + terms_.offset(i, term));
    }
    if (reads_directly_ && patches[0].dtype == dtype && patches[0].column_stride == 1) return patches[0];
    const Patch block{workspace.get<double>(Workspace::Use::left, rows * columns), dtype, columns};
    term_.run({patches, inputs_.size()}, block, rows, columns, workspace);
    return block;
  }

  template <class T>
  void reduce(DType wide, int64_t first, int64_t count, Workspace& workspace) const {
    std::array<T, most_results> totals;
    std::array<int64_t, most_results> positions;
    std::fill_n(totals.begin(), count, neutral<T>(kind_, dtype_));
    std::fill_n(positions.begin(), count, 0);
    const bool vectors = lane_type(dtype_) == DType::f32 && kind_ != Kind::product && kind_ < Kind::arg_max;
    const Fold fold = kind_ < Kind::max ? Fold::sum : (kind_ == Kind::max ? Fold::max : Fold::min);

    for (int64_t term = 0, length = 0; term < terms_.count(); term += length) {
      length = std::min(terms_.run_from(term), across_ ? stretch / 8 : stretch);
      const int64_t rows = across_ ? length : count;
      const int64_t columns = across_ ? count : length;
      Patch block = terms(first, term, rows, columns, vectors ? DType::f32 : wide, workspace);
      if (vectors) {
        std::array<float, most_results> folded;
        const Rows in{static_cast<const float*>(block.data), block.row_stride};
        (across_ ? simd_->fold_each_column : simd_->fold_each_row)(fold, in, rows, columns, folded.data());
        for (int64_t i = 0; i < count; ++i) fold_in(kind_, totals[i], static_cast<T>(folded[i]));
        continue;
      }
      if (across_) block = block.transposed();
      for (int64_t i = 0; i < count; ++i) {
        const T* values = static_cast<const T*>(block.data) + i * block.row_stride;
        for (int64_t j = 0; j < length; ++j) {
          if (fold_in(kind_, totals[i], values[j * block.column_stride])) positions[i] = term + j;
        }
      }
    }

    if (kind_ == Kind::mean && (terms_.count() > 0 || std::is_floating_point_v<T>)) {
      for (int64_t i = 0; i < count; ++i) totals[i] /= static_cast<T>(terms_.count());
    }
    const Patch result =
        kind_ >= Kind::arg_max ? Patch{positions.data(), DType::i64, 1} : Patch{totals.data(), wide, 1};
    epilogue_.write(result, first, count, 0, 1, workspace);
  }

  const Simd* simd_;
  Kind kind_;
  DType dtype_;
  bool reads_directly_;
  Evaluator term_;
  std::vector<Strided> inputs_;
  Walk results_, terms_;
  Epilogue epilogue_;
  bool across_;
};

}  // namespace

void add_reduce(const Reduce& op, const Expr& term, const std::vector<Strided>& inputs, const Destination& destination,
                Passes& passes) {
  if (element_count(destination.out.shape) == 0) return;
  const Ints kept_axes = in_memory_order(other_axes(inputs[0], op.axes), inputs[0]);
  Reduction(passes.simd(), op, term, inputs, destination, kept_axes).add_to(passes);
}

}  // namespace kiln::cpu
