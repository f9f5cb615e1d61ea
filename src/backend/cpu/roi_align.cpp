// Sampling is separable: a cell is a blend of whole pixels, with channels along the vector.
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

/// The pixels that the samples of a cell read along one axis.
template <class T>
struct CellTaps {
  struct Tap {
    int64_t offset;
    T weight;
  };

  /// For a mean, the weights of one pixel are joined, and divided by the number of samples.
  void find(T from, T side, int64_t cell, const RoiAlign& op, int64_t extent, int64_t stride) {
    const double wanted = op.samples > 0 ? static_cast<double>(op.samples) : std::ceil(static_cast<double>(side));
    const double total = std::fmin(std::fmax(wanted, 0), op.samples > 0 ? wanted : 0x1p30);
    const T start = from + static_cast<T>(cell) * side;
    // A box may be far larger than the image, so only the samples near it are visited.
    const auto sample_at = [&](double position, double margin) {
      return static_cast<int64_t>(std::fmin(std::fmax((position - start) * total / side + margin, 0), total));
    };
    const int64_t end = op.samples > 0 ? op.samples : sample_at(static_cast<double>(extent), 2);
    int64_t inside = 0;
    count = 0;
    for (int64_t i = op.samples > 0 ? 0 : sample_at(-1, -2); i < end && extent > 0; ++i) {
      const T at = start + (static_cast<T>(i) + T(0.5)) * side / static_cast<T>(total);
      if (at < -1 || at > static_cast<T>(extent) || std::isnan(at)) continue;
      const int64_t low = std::clamp<int64_t>(static_cast<int64_t>(at), 0, extent - 1);
      const T next = at > 0 && low < extent - 1 ? at - static_cast<T>(low) : 0;
      const T share = op.max ? 1 : 1 / static_cast<T>(total);
      add({low * stride, (1 - next) * share}, !op.max);
      add({std::min(low + 1, extent - 1) * stride, next * share}, !op.max);
      ++inside;
    }
    all_inside = inside > 0 && static_cast<double>(inside) == total;
  }

  void add(Tap tap, bool joins) {
    for (int64_t i = std::max<int64_t>(count - 2, 0); joins && i < count; ++i) {
      if (taps[i].offset != tap.offset) continue;
      taps[i].weight += tap.weight;
      return;
    }
    taps[count++] = tap;
  }

  Tap* taps = nullptr;
  int64_t count = 0;
  bool all_inside = false;
};

struct Aligning {
  /// More than `find` gives: samples that the cell's side decides are over half a pixel apart.
  int64_t most_taps(int axis) const { return 2 * (op.samples > 0 ? op.samples : 2 * x.shape[axis] + 8); }

  template <class T>
  void make_cell(const T* image, const CellTaps<T>& down, const CellTaps<T>& across, T* out,
                 Workspace& workspace) const {
    const int64_t channels = x.shape[1];
    const int64_t count = down.count * across.count;
    auto* pixels = workspace.get<const T*>(Workspace::Use::table, count);
    auto* weights = workspace.get<T>(Workspace::Use::sums, count);
    for (int64_t row = 0, at = 0; row < down.count; ++row) {
      for (int64_t column = 0; column < across.count; ++column, ++at) {
        pixels[at] = image + down.taps[row].offset + across.taps[column].offset;
        weights[at] = down.taps[row].weight * across.taps[column].weight;
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      if (!op.max && count > 0) return simd->blend(pixels, weights, count, out, channels);
    }
    std::fill_n(out, channels, op.max && down.all_inside && across.all_inside ? -T(INFINITY) : 0);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t channel = 0, step = x.strides[1]; channel < channels; ++channel) {
        const T term = weights[i] * pixels[i][channel * step];
        if (!op.max || term > out[channel] || std::isnan(term)) out[channel] = op.max ? term : out[channel] + term;
      }
    }
  }

  template <class T>
  void make_box(int64_t box, Workspace& workspace) const {
    const auto corner = [&](int i) {
      return static_cast<const T*>(boxes.data)[box * boxes.strides[0] + i * boxes.strides[1]];
    };
    const int64_t image = static_cast<const int64_t*>(images.data)[box * images.strides[0]];
    const bool exists = image >= 0 && image < x.shape[0];
    const T* pixels = static_cast<const T*>(x.data) + (exists ? image * x.strides[0] : 0);
    const T cell_width = (corner(2) - corner(0)) / static_cast<T>(op.width);
    const T cell_height = (corner(3) - corner(1)) / static_cast<T>(op.height);
    using Tap = typename CellTaps<T>::Tap;
    CellTaps<T> down{workspace.get<Tap>(Workspace::Use::left, most_taps(2))};
    CellTaps<T> across{workspace.get<Tap>(Workspace::Use::right, most_taps(3))};

    // Enough cells at once for a planar output to be written in whole cache lines.
    const int64_t cells = op.height * op.width;
    const int64_t batch = std::min<int64_t>(cells, 64);
    const int64_t channels = x.shape[1];
    const int64_t pitch = channels + 16;  // Keeps a transposing copy out of one cache set.
    auto* results = workspace.get<T>(Workspace::Use::results, batch * pitch);
    for (int64_t first = 0; first < cells; first += batch) {
      const int64_t count = std::min(batch, cells - first);
      for (int64_t cell = first; cell < first + count; ++cell) {
        const int64_t column = cell % op.width;
        if (exists && column == 0) down.find(corner(1), cell_height, cell / op.width, op, x.shape[2], x.strides[2]);
        if (exists) across.find(corner(0), cell_width, column, op, x.shape[3], x.strides[3]);
        make_cell(pixels, down, across, results + (cell - first) * pitch, workspace);
      }
      epilogue.write({results, x.dtype, pitch}, box * cells + first, count, 0, channels, workspace);
    }
  }

  const Simd* simd;
  RoiAlign op;
  Strided x, boxes, images;
  Epilogue epilogue;
};

}  // namespace

void plan_roi_align(const Problem& problem, Passes& passes) {
  const std::vector<Strided>& in = problem.operands;
  const Ints& shape = problem.destination.out.shape;
  const DType dtype = computed_as(in[0].dtype);
  const Aligning aligning{&passes.simd(),
                          std::get<RoiAlign>(problem.op),
                          dtype == DType::f32 ? floats_along(in[0], 1, passes) : in[0],
                          stored_in(dtype, in[1], passes),
                          in[2],
                          Epilogue(passes.simd(), problem.destination, {0, 2, 3}, {1})};
  passes.add_ranges(
      shape[0], (shape[1] + 64) * shape[2] * shape[3], [=](int64_t first, int64_t end, Workspace& workspace) {
        for (int64_t box = first; box < end; ++box) {
          dtype == DType::f32 ? aligning.make_box<float>(box, workspace) : aligning.make_box<double>(box, workspace);
        }
      });
}

}  // namespace kiln::cpu
