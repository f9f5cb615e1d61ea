#include "backend/cpu/gemm.h"

#include <algorithm>

#include "backend/cpu/byte_factors.h"
#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

constexpr int64_t float_bytes = sizeof(float);

/// A task is a block of rows times a group of panels. It goes through the depth in slices, and within a slice through
/// its panels, so that the slice of the rows and two of the panels stay in the second-level cache. Each sum is taken in
/// one order, however the work is divided.
class BlockedProduct {
 public:
  BlockedProduct(Product product, FusedEpilogue epilogue, const Passes& passes)
      : simd_(&passes.simd()), product_(std::move(product)), epilogue_(std::move(epilogue)) {
    choose_slices(passes.cache_bytes());
    choose_blocks(passes.cache_bytes(), passes.threads());
  }

  int64_t tasks() const { return product_.matrices * row_blocks_ * panel_groups_; }

  void operator()(int64_t task, Workspace& workspace) const {
    const Panels& panels = product_.panels;
    const Place place = place_of(task);
    const int64_t rows = place.end_row - place.row;
    auto* table = workspace.get<const float*>(Workspace::Use::table, panels.taps * rows);
    product_.locate(place.matrix, place.row, rows, table);
    const bool keeps_sums = slices_.size() > 1;
    const int64_t tile_floats = rows * panels.width;
    auto* sums =
        workspace.get<float>(Workspace::Use::sums, tile_floats * (keeps_sums ? place.end_panel - place.panel : 1));
    const int64_t out_row = place.row + (product_.side_by_side ? 0 : place.matrix * product_.rows);

    for (size_t at = 0; at < slices_.size(); ++at) {
      const Slice& slice = slices_[at];
      const bool last = at + 1 == slices_.size();
      for (int64_t panel = place.panel; panel < place.end_panel; ++panel) {
        const int64_t column = panel * panels.width + (product_.side_by_side ? place.matrix * panels.columns : 0);
        const Patch partial{sums + (keeps_sums ? (panel - place.panel) * tile_floats : 0), DType::f32, panels.width};
        const Patch target = last ? epilogue_.target(out_row, column, partial) : partial;
        const Finish finish = epilogue_.finish_at(out_row, column);
        const Part next = part_after(task, place, at, panel);
        const float* first_sums = panels.factors.lifted
                                      ? product_.right + place.matrix * panels.floats() + panels.start_of_sums(panel)
                                      : finish.bias;
        PanelProduct step{
            .left = table + slice.tap * rows,
            .table_stride = rows,
            .taps = slice.taps,
            .depth = slice.depth,
            .shift = slice.shift,
            .zeros = product_.zeros,
            .panel = part(place.matrix, at, panel).data,
            .columns = panels.columns_of(panel),
            .start = at == 0 ? Rows{first_sums, 0} : Rows{static_cast<float*>(partial.data), partial.row_stride},
            .out = static_cast<float*>(target.data),
            .out_stride = target.row_stride,
            .finish = last ? finish : Finish{},
            .next_panel = next.data,
            .next_left = panel == place.panel ? next_left_ : 0,
            .cold_out = last};
        Sweep(*simd_, rows, step.columns, panels.factors.words)(step, next.floats);
        if (last) epilogue_.complete(target, out_row, rows, column, step.columns, workspace);
      }
    }
  }

 private:
  /// Some whole taps, or part of one.
  struct Slice {
    int64_t tap, taps, shift, depth;
  };
  struct Place {
    int64_t matrix, row, end_row, panel, end_panel;
  };
  struct Part {
    const float* data;
    int64_t floats;
  };

  void choose_slices(int64_t cache) {
    const Panels& panels = product_.panels;
    const int64_t deepest = std::min<int64_t>(cache * 3 / 16 / (panels.width * float_bytes), 1024);
    const int64_t taps = even_piece(panels.taps, deepest / std::max<int64_t>(panels.depth, 1));
    const int64_t depth = even_piece(panels.depth, deepest, 16);
    for (int64_t tap = 0; tap < panels.taps; tap += taps) {
      for (int64_t shift = 0; shift < panels.depth; shift += depth) {
        slices_.push_back({tap, std::min(taps, panels.taps - tap), shift, std::min(depth, panels.depth - shift)});
      }
    }
    if (slices_.empty()) slices_.push_back({0, 0, 0, 0});
  }

  void choose_blocks(int64_t cache, int64_t threads) {
    const Panels& panels = product_.panels;
    tile_rows_ = simd_->tile_rows[panels.width_of(0) / panels.lanes];
    next_left_ = product_.row_step * std::max(tile_rows_, 512 / std::max<int64_t>(std::abs(product_.row_step), 1));
    resident_ = panels.floats() * float_bytes <= cache / 4 && product_.rows > 16 * tile_rows_;

    // Rows that lie a large power of two apart compete for the same few sets of the cache.
    const int64_t slice_floats = std::max<int64_t>(slices_[0].taps * slices_[0].depth, 16);
    const int64_t footprint = std::max(slice_floats, std::min<int64_t>(product_.row_step & -product_.row_step, 1024));
    int64_t height = std::min<int64_t>(cache * 7 / 16 / (footprint * float_bytes), 256);
    if (resident_) height = std::clamp<int64_t>(4096 / slice_floats, 48, 192);
    const int64_t tiles = divide_up(product_.rows, tile_rows_);
    row_blocks_ = std::min(divide_up(product_.rows, std::max(height, 4 * tile_rows_)), tiles);

    const int64_t most_panels = std::max<int64_t>(cache / 4 / (height * panels.width * float_bytes), 1);
    panel_groups_ = slices_.size() > 1 ? divide_up(panels.count(), most_panels) : 1;

    // Enough tasks to balance the threads, unless they would be too short to pay for the hand-over.
    const double work = static_cast<double>(panels.floats()) * static_cast<double>(product_.rows + 16);
    const auto worthwhile = static_cast<int64_t>(std::min(work / 2e5, 1e6)) + 1;
    const int64_t wanted = threads == 1 ? 1 : std::min(divide_up(8 * threads, product_.matrices), worthwhile);
    if (!resident_) panel_groups_ = std::clamp(divide_up(wanted, row_blocks_), panel_groups_, panels.count());
    // Each further block of rows is another pass over weights that come from far away.
    if (!resident_ && tasks() >= (tasks() % threads == 0 ? 3 : 5) * threads) return;
    const int64_t least_tiles = resident_ || tasks() < threads ? 1 : 6;
    row_blocks_ = std::max(row_blocks_, std::min(divide_up(wanted, panel_groups_), tiles / least_tiles));
  }

  Place place_of(int64_t task) const {
    const int64_t line = divide(task, panel_groups_);
    const int64_t matrix = divide(line, row_blocks_);
    const int64_t group = task - line * panel_groups_;
    const int64_t block = line - matrix * row_blocks_;
    const int64_t tiles = divide_up(product_.rows, tile_rows_);
    const auto row = [&](int64_t at) { return std::min(divide(tiles * at, row_blocks_) * tile_rows_, product_.rows); };
    const auto panel = [&](int64_t at) { return divide(product_.panels.count() * at, panel_groups_); };
    return {matrix, row(block), row(block + 1), panel(group), panel(group + 1)};
  }

  Part part(int64_t matrix, size_t at, int64_t panel) const {
    const Panels& panels = product_.panels;
    const Slice& slice = slices_[at];
    const int64_t width = panels.width_of(panel);
    return {product_.right + matrix * panels.floats() + panels.start_of(panel) +
                (slice.tap * panels.depth + slice.shift) * width,
            slice.taps * slice.depth * width};
  }

  /// What this thread is likely to multiply by next.
  Part part_after(int64_t task, const Place& place, size_t at, int64_t panel) const {
    if (resident_) return {product_.right, 0};
    if (panel + 1 < place.end_panel) return part(place.matrix, at, panel + 1);
    if (at + 1 < slices_.size()) return part(place.matrix, at + 1, place.panel);
    if (task + 1 == tasks()) return {product_.right, 0};
    const Place next = place_of(task + 1);
    return part(next.matrix, 0, next.panel);
  }

  const Simd* simd_;
  Product product_;
  FusedEpilogue epilogue_;
  std::vector<Slice> slices_;
  int64_t tile_rows_ = 0, row_blocks_ = 0, panel_groups_ = 0, next_left_ = 0;
  bool resident_ = false;  ///< Whether all of the right side stays in the cache.
};

}  // namespace

Factors Factors::of(const Simd& simd, DType left) {
  if (!is_byte(left)) return {};
  return {simd.byte_words, simd.byte_words != Words::pairs && left == DType::i8};
}

Factors Factors::of(const Simd& simd, DType left, const Strided& weights, int64_t axis) {
  const Factors fastest = of(simd, left);
  return fastest.words != Words::small_quads || has_small_pairs(weights, axis) ? fastest : Factors{Words::pairs};
}

Panels Panels::of(const Simd& simd, Factors factors, int64_t vectors, int64_t taps, int64_t channels, int64_t columns) {
  return {simd.lanes, vectors * simd.lanes, taps, divide_up(channels, per_word(factors.words)), columns, factors,
          channels};
}

Strided words_along(const Strided& view, int64_t axis, int64_t groups, const Panels& panels, Passes& passes) {
  return is_byte(view.dtype) ? bytes_as_words(view, axis, groups, panels, passes) : floats_along(view, axis, passes);
}

void pack_panel(const Simd& simd, const Panels& panels, int64_t panel, Patch matrix,
                std::span<const int64_t> tap_offsets, float* to, Workspace& workspace) {
  if (panels.factors.words != Words::floats) return pack_byte_panel(panels, panel, matrix, tap_offsets, to);
  const int64_t width = panels.width_of(panel);
  const int64_t columns = panels.columns_of(panel);
  matrix = matrix.at(0, panel * panels.width);
  bool interleaved = panels.taps > 1 && matrix.row_stride == panels.taps;
  for (int64_t tap = 0; tap < panels.taps; ++tap) interleaved = interleaved && tap_offsets[tap] == tap;
  if (!interleaved) {
    for (int64_t tap = 0; tap < panels.taps; ++tap) {
      copy_patch(simd, matrix.moved(tap_offsets[tap]), {to + tap * panels.depth * width, DType::f32, width},
                 panels.depth, columns);
    }
    return;
  }
  // Filters as models store them: a plain transpose, and then the rows are sorted by tap.
  constexpr int64_t piece = 16;
  auto* rows = workspace.get<float>(Workspace::Use::registers, piece * panels.taps * width);
  for (int64_t k = 0; k < panels.depth; k += piece) {
    const int64_t count = std::min(piece, panels.depth - k);
    const Patch from{matrix.at(k, 0).data, matrix.dtype, 1, matrix.column_stride};
    copy_patch(simd, from, {rows, DType::f32, width}, count * panels.taps, columns);
    for (int64_t tap = 0; tap < panels.taps; ++tap) {
      simd.copy(rows + tap * width, panels.taps * width, 1, to + (tap * panels.depth + k) * width, width, 1, count,
                columns);
    }
  }
}

void add_packing(const RightSides& from, const Panels& panels, float* to, Passes& passes) {
  const Simd* simd = &passes.simd();
  passes.add_ranges(std::ssize(from.matrix_offsets) * panels.count(), panels.start_of(1),
                    [=](int64_t first, int64_t end, Workspace& workspace) {
                      for (int64_t item = first; item < end; ++item) {
                        const int64_t matrix = item / panels.count();
                        const int64_t panel = item % panels.count();
                        pack_panel(*simd, panels, panel, from.first.moved(from.matrix_offsets[matrix]),
                                   from.tap_offsets, to + matrix * panels.floats() + panels.start_of(panel), workspace);
                      }
                    });
}

Ints panel_vectors(const Simd& simd, int64_t columns, Words words) {
  const int64_t needed = divide_up(columns, simd.lanes);
  if (needed <= 1) return {1};
  Ints choices;
  for (int64_t vectors =
           std::min<int64_t>(needed, words == Words::floats ? Simd::most_vectors : Simd::most_integer_vectors);
       vectors > 1; --vectors) {
    if (simd.tile_rows[vectors] > 0) choices.push_back(vectors);
  }
  return choices;
}

double product_cycles(const Simd& simd, const Panels& panels, int64_t rows) {
  const Words words = panels.factors.words;
  const double effort = words == Words::small_quads ? 2 : words == Words::pairs ? 1.3 : 1;
  const auto panel_cycles = [&](int64_t panel) {
    const int64_t vectors = panels.width_of(panel) / panels.lanes;
    const auto tiles = static_cast<double>(divide_up(rows, simd.tile_rows[vectors]));
    const double height = static_cast<double>(rows) / tiles;
    const auto width = static_cast<double>(vectors);
    // Two multiplications a cycle, each of which takes four; loads are not quite free.
    const double step = std::max(height * width / 2, 4.0) * effort + (height + width) / 8;
    return tiles * (step * static_cast<double>(panels.taps * panels.depth) + 2 * height * width + 20);
  };
  if (rows <= 0 || panels.columns <= 0) return 0;
  return panel_cycles(0) * static_cast<double>(panels.count() - 1) + panel_cycles(panels.count() - 1);
}

Sweep::Sweep(const Simd& simd, int64_t rows, int64_t columns, Words words) {
  const int64_t vectors = divide_up(columns, simd.lanes);
  tiles_ = divide_up(rows, simd.tile_rows[vectors]);
  height_ = divide(rows, tiles_);
  taller_ = rows - height_ * tiles_;
  by_height_ = simd.multiply.at(static_cast<size_t>(words))[vectors].data();
}

void Sweep::operator()(PanelProduct& product, int64_t next_floats) const {
  constexpr int64_t most_lines = 8;  // A longer burst would stall the core, and the hardware fetches ahead too.
  const int64_t chances = tiles_ * product.taps * divide_up(product.depth, 16);
  product.next_panel_lines =
      next_floats == 0 || chances == 0 ? 0 : std::min(divide_up(next_floats, 16 * chances), most_lines);
  if (taller_ > 0) by_height_[height_ + 1](product, 0, taller_);
  by_height_[height_](product, taller_ * (height_ + 1), tiles_ - taller_);
}

const Simd::Shallow* find_shallow(const Simd& simd, int64_t columns, int64_t spacing, int64_t rows) {
  for (const Simd::Shallow& kernel : simd.shallow) {
    if (kernel.vectors == divide_up(columns, simd.lanes) && kernel.spacing == spacing && kernel.height <= rows)
      return &kernel;
  }
  return nullptr;
}

void add_product(const Product& product, const FusedEpilogue& epilogue, Passes& passes) {
  if (product.rows == 0) return;
  BlockedProduct blocked(product, epilogue, passes);
  const int64_t tasks = blocked.tasks();
  passes.add(tasks, std::move(blocked));
}

}  // namespace kiln::cpu
