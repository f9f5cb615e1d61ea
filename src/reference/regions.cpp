// RoiAlign.
#include <algorithm>
#include <cmath>

#include "reference/formula.h"

namespace kiln::reference {
namespace {

/// The samples of one cell along one axis.
struct CellSamples {
  struct Neighbour {
    int64_t position;
    double weight;
  };

  CellSamples(double from, double to, int64_t cells, int64_t cell, int64_t samples, int64_t extent) {
    const double side = (to - from) / static_cast<double>(cells);
    count = samples > 0 ? static_cast<double>(samples) : std::fmin(std::fmax(std::ceil(side), 0), 0x1p30);
    const double start = from + static_cast<double>(cell) * side;
    const auto last = static_cast<double>(extent - 1);
    // A box may be far larger than the image, so the samples before and after it are not visited.
    const double skipped = samples > 0 ? 0 : std::fmin(std::fmax((-1 - start) * count / side - 2, 0), count);
    for (auto i = static_cast<int64_t>(skipped); i < static_cast<int64_t>(count) && extent > 0; ++i) {
      const double at = start + (static_cast<double>(i) + 0.5) * side / count;
      if (samples == 0 && (at > last + 1 || !std::isfinite(at))) break;
      if (at < -1 || at > last + 1 || std::isnan(at)) continue;
      const double inside = std::clamp(at, 0.0, last);
      const auto low = static_cast<int64_t>(inside);
      neighbours.push_back({low, 1 - (inside - std::floor(inside))});
      neighbours.push_back({std::min(low + 1, extent - 1), inside - std::floor(inside)});
    }
  }

  bool all_inside() const { return count > 0 && static_cast<double>(neighbours.size()) == 2 * count; }

  double count = 0;
  std::vector<Neighbour> neighbours;  ///< Two for each sample inside.
};

}  // namespace

Formula formula(const RoiAlign& op, const Operands& in) {
  return {DType::f64, [op, x = in[0], boxes = in[1], images = in[2]](const Ints& index) {
            const int64_t image = images.at(index).integer;
            if (image < 0 || image >= x.size(0)) return Scalar{};
            const auto corner = [&](int64_t i) { return boxes.real(index[0] * boxes.stride(0) + i * boxes.stride(1)); };
            const CellSamples down(corner(1), corner(3), op.height, index[2], op.samples, x.size(2));
            const CellSamples across(corner(0), corner(2), op.width, index[3], op.samples, x.size(3));
            const int64_t plane = image * x.stride(0) + index[1] * x.stride(1);
            Scalar total = op.max && down.all_inside() && across.all_inside() ? extreme(Fn::max, DType::f64) : Scalar{};
            for (const auto& [row, row_weight] : down.neighbours) {
              for (const auto& [column, column_weight] : across.neighbours) {
                const double pixel = x.real(plane + row * x.stride(2) + column * x.stride(3));
                total = compute(op.max ? Fn::max : Fn::add, DType::f64, total, {row_weight * column_weight * pixel});
              }
            }
            return op.max ? total : Scalar{total.real / std::max(down.count * across.count, 1.0)};
          }};
}

}  // namespace kiln::reference
