// Running totals are kept in 64 bits. A long line is cut into pieces, whose totals a first pass finds.
#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "backend/cpu/scalar.h"

namespace kiln::cpu {
namespace {

double log_of_exponentials(double a, double b) {
  const double greater = a > b ? a : b;
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return std::isinf(greater) ? greater : greater + std::log1p(std::exp(-std::fabs(a - b)));
}

class Accumulation {
 public:
  Accumulation(const Problem& problem, const Ints& line_axes, Passes& passes)
      : op_(std::get<Accumulate>(problem.op)),
        simd_(&passes.simd()),
        x_(problem.operands[0]),
        wide_(is_floating(x_.dtype) ? DType::f64 : lane_type(x_.dtype)),
        lines_({x_}, line_axes),
        epilogue_(passes.simd(), problem.destination, line_axes, {op_.axis}),
        length_(x_.shape[op_.axis]) {
    // Lines that lie side by side go together, so that no cache line is read twice.
    const bool side_by_side = std::abs(lines_.step(0)) < std::abs(x_.strides[op_.axis]);
    team_ = std::min(lines_.run_length(), std::max<int64_t>(tile_elements / length_, side_by_side ? 16 : 1));
    teams_in_run_ = divide_up(lines_.run_length(), team_);
    // A piece of a product might overflow where the running product has long been 0.
    const bool cuts = teams() < 16 && op_.kind != Accumulate::Kind::product;
    pieces_ = cuts ? std::clamp<int64_t>(length_ * team_ >> 16, 1, 64) : 1;
    totals_ = passes.scratch(wide_, {lines_.count(), pieces_ - 1}).data;
  }

  int64_t teams() const { return lines_.count() / lines_.run_length() * teams_in_run_; }
  int64_t pieces() const { return pieces_; }
  int64_t piece_elements() const { return team_ * length_ / pieces_; }

  /// Writes the results of a piece, or else only notes its totals.
  void run(int64_t team, int64_t piece, bool writes, Workspace& workspace) const {
    const auto with = [&](auto neutral, const auto& combine) {
      scan(team, piece, writes, neutral, combine, workspace);
    };
    const bool adds = op_.kind == Accumulate::Kind::sum;
    if (wide_ != DType::f64) return adds ? with(uint64_t{0}, std::plus<>()) : with(uint64_t{1}, std::multiplies<>());
    if (op_.kind == Accumulate::Kind::log_sum_exp) return with(-HUGE_VAL, log_of_exponentials);
    adds ? with(-0.0, std::plus<>()) : with(1.0, std::multiplies<>());
  }

 private:
  static constexpr int64_t tile_elements = 2048;

  template <class T, class Combine>
  void scan(int64_t team, int64_t piece, bool writes, T neutral, const Combine& combine, Workspace& workspace) const {
    const int64_t place_in_run = team % teams_in_run_ * team_;
    const int64_t first_line = team / teams_in_run_ * lines_.run_length() + place_in_run;
    const int64_t lines = std::min(team_, lines_.run_length() - place_in_run);
    const Patch source =
        Patch{x_.data, x_.dtype, lines_.step(0), x_.strides[op_.axis]}.moved(lines_.offset(0, first_line));
    T* const noted = static_cast<T*>(totals_) + first_line * (pieces_ - 1);
    auto* totals = workspace.get<T>(Workspace::Use::sums, lines);
    for (int64_t line = 0; line < lines; ++line) {
      totals[line] = neutral;
      for (int64_t i = 0; writes && i < piece; ++i)
        totals[line] = combine(totals[line], noted[line * (pieces_ - 1) + i]);
    }

    const int64_t width = std::min(length_, divide_up(tile_elements, lines));
    auto* tile = workspace.get<T>(Workspace::Use::results, lines * width);
    for (int64_t first = length_ * piece / pieces_, end = length_ * (piece + 1) / pieces_; first < end;
         first += width) {
      const int64_t count = std::min(width, end - first);
      copy_patch(*simd_, source.at(0, first), {tile, wide_, width}, lines, count);
      for (int64_t line = 0; line < lines; ++line) {
        T total = totals[line];
        for (T *at = tile + line * width, *last = at + count; at != last; ++at) *at = total = combine(total, *at);
        totals[line] = total;
      }
      if (writes) epilogue_.write({tile, wide_, width}, first_line, lines, first, count, workspace);
    }
    for (int64_t line = 0; !writes && line < lines; ++line) noted[line * (pieces_ - 1) + piece] = totals[line];
  }

  Accumulate op_;
  const Simd* simd_;
  Strided x_;
  DType wide_;
  Walk lines_;
  Epilogue epilogue_;
  int64_t length_, team_ = 1, teams_in_run_ = 1, pieces_ = 1;
  void* totals_ = nullptr;  ///< [line][every piece but the last]
};

}  // namespace

void plan_accumulate(const Problem& problem, Passes& passes) {
  const Strided& x = problem.operands[0];
  const Accumulation work(problem, in_memory_order(other_axes(x, {std::get<Accumulate>(problem.op).axis}), x), passes);
  for (const bool writes : {false, true}) {
    const int64_t pieces = work.pieces() - (writes ? 0 : 1);
    passes.add_ranges(work.teams() * pieces, work.piece_elements(),
                      [=](int64_t first, int64_t end, Workspace& workspace) {
                        for (int64_t item = first; item < end; ++item)
                          work.run(item / pieces, item % pieces, writes, workspace);
                      });
  }
}

}  // namespace kiln::cpu
