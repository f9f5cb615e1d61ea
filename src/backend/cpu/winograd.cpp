#include "backend/cpu/winograd.h"

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/taps.h"

namespace kiln::cpu {
namespace {

using Use = Workspace::Use;

/// Fewer would keep the filters' points in a nearer cache, but the sums would pass through memory more often.
constexpr int64_t live_channels = 128;

/// A task takes a block of tiles through a group of panels. If the blocks are enough to occupy the threads, it
/// transforms its own input and takes all panels; otherwise an earlier pass has done that for everyone.
class TiledConvolution {
 public:
  TiledConvolution(const Problem& problem, const WinogradVariant& variant, const float* weights, Passes& passes)
      : simd_(&passes.simd()),
        transforms_(variant.transforms),
        panels_(variant.panels),
        weights_(weights),
        live_(variant.live),
        x_(words_along(problem.operands[0], 1, 1, panels_, passes)),
        shape_(problem.destination.out.shape),
        dilation_(std::get<Conv>(problem.op).window.dilation),
        before_(evaluate(std::get<Conv>(problem.op).window.before, problem.sizes)),
        ys_(tile_starts(shape_[2], transforms_.size, dilation_[0])),
        xs_(tile_starts(shape_[3], transforms_.size, dilation_[1])),
        tiles_(shape_[0] * std::ssize(ys_) * std::ssize(xs_)),
        blocks_(divide_up(tiles_, variant.most_tiles)),
        zeros_(panels_.depth),
        epilogue_(*simd_, problem.destination, {0, 2, 3}, 1, panels_.factors.words) {
    const int64_t threads = passes.threads();
    const int64_t balanced = round_up(blocks_, threads);
    const bool shares = variant.shares_input(tiles_, threads);
    if (!shares && balanced <= tiles_) blocks_ = balanced;
    if (shares) blocks_ = std::max(blocks_, std::min(divide_up(threads, panels_.count()), tiles_));
    block_tiles_ = divide_up(tiles_, blocks_);
    stretch_ = live_ ? even_piece(panels_.depth, live_channels, 16) : panels_.depth;
    pitch_ = round_up(stretch_, 16) + (stretch_ % 256 == 0 ? 16 : 0);
    point_stride_ = odd_pitch(block_tiles_ * pitch_);
    block_floats_ = divide_up(panels_.depth, stretch_) * panels_.taps * point_stride_;
    slice_ = even_piece(panels_.depth, passes.cache_bytes() / 8 / (panels_.width * 4), 16);
    resident_ = variant.stored_floats() * 4 <= passes.cache_bytes() / 4;
    if (shares) shared_ = passes.scratch_floats(blocks_ * block_floats_);
    shares_ = shares;
    spills_ = shares || !resident_ ||
              (block_floats_ + panels_.taps * block_tiles_ * panels_.width) * 4 > passes.cache_bytes() / 2;
  }

  void add_to(Passes& passes) const {
    const auto self = std::make_shared<const TiledConvolution>(*this);
    if (!shares_) {
      passes.add(blocks_, [self](int64_t block, Workspace& workspace) { self->run_block(block, workspace); });
      return;
    }
    passes.add_ranges(tiles_, panels_.taps * panels_.depth,
                      [self](int64_t first, int64_t end, Workspace&) { self->share_input(first, end); });
    passes.add(blocks_ * panels_.count(), [self](int64_t task, Workspace& workspace) {
      const int64_t block = task / self->panels_.count();
      self->run_panel(block, self->shared_points(block), task % self->panels_.count(), workspace);
    });
  }

 private:
  struct Tile {
    int64_t image, y, x;
  };

  Tile tile_at(int64_t tile) const {
    const int64_t line = divide(tile, std::ssize(xs_));
    const int64_t image = divide(line, std::ssize(ys_));
    return {image, ys_[line - image * std::ssize(ys_)], xs_[tile - line * std::ssize(xs_)]};
  }
  int64_t first_tile(int64_t block) const { return divide(tiles_ * block, blocks_); }
  float* shared_points(int64_t block) const { return shared_ + block * block_floats_; }

  void run_block(int64_t block, Workspace& workspace) const {
    auto* points = workspace.get<float>(Use::left, block_floats_);
    transform_input(first_tile(block), first_tile(block + 1), points);
    for (int64_t panel = 0; panel < panels_.count(); ++panel) run_panel(block, points, panel, workspace);
  }

  void share_input(int64_t first, int64_t end) const {
    for (int64_t block = 0; block < blocks_; ++block) {
      const int64_t from = std::max(first, first_tile(block));
      const int64_t to = std::min(end, first_tile(block + 1));
      if (from < to) transform_input(from, to, shared_points(block) + (from - first_tile(block)) * pitch_);
    }
  }

  /// Far enough for memory to answer, in whole tiles.
  int64_t pixels_ahead(int64_t channels) const { return transforms_.size * divide_up(48, channels); }

  void transform_input(int64_t first, int64_t end, float* points) const {
    const int64_t side = transforms_.size + 2;
    const int64_t ahead = pixels_ahead(panels_.depth) * dilation_[1] * x_.strides[3];
    const auto* data = static_cast<const float*>(x_.data);
    // Tiles that touch no padding differ only by a shift.
    std::array<const float*, 64> inner{}, edge{};
    int64_t inner_origin = 0;
    for (int64_t number = first; number < end; ++number, points += pitch_) {
      const Tile tile = tile_at(number);
      const int64_t top = tile.y - before_[0];
      const int64_t left = tile.x - before_[1];
      const int64_t origin = tile.image * x_.strides[0] + top * x_.strides[2] + left * x_.strides[3];
      const auto inside = [&](int64_t i, int64_t j) {
        const int64_t y = top + i * dilation_[0];
        const int64_t x = left + j * dilation_[1];
        return y >= 0 && y < x_.shape[2] && x >= 0 && x < x_.shape[3];
      };
      const bool whole = inside(0, 0) && inside(side - 1, side - 1);
      auto& pixels = whole ? inner : edge;
      if (!whole || inner[0] == nullptr) {
        for (int64_t i = 0; i < side; ++i) {
          for (int64_t j = 0; j < side; ++j) {
            const int64_t offset = origin + i * dilation_[0] * x_.strides[2] + j * dilation_[1] * x_.strides[3];
            pixels[i * side + j] = inside(i, j) ? data + offset : zeros_.data();
          }
        }
        if (whole) inner_origin = origin;
      }
      float* to = points;
      for (int64_t channel = 0; channel < panels_.depth; channel += stretch_, to += panels_.taps * point_stride_) {
        transforms_.input(pixels.data(), (whole ? origin - inner_origin : 0) + channel, ahead,
                          std::min(stretch_, panels_.depth - channel), to, point_stride_);
      }
    }
  }

  void run_panel(int64_t block, const float* points, int64_t panel, Workspace& workspace) const {
    const int64_t rows = first_tile(block + 1) - first_tile(block);
    const int64_t width = panels_.width_of(panel);
    const int64_t sum_stride = odd_pitch(rows * width);
    auto* sums = workspace.get<float>(Use::sums, panels_.taps * sum_stride);
    auto* table = workspace.get<const float*>(Use::table, rows);
    for (int64_t row = 0; row < rows; ++row) table[row] = points + row * pitch_;

    PanelProduct product{.left = table, .columns = width, .out_stride = width};
    if (spills_) product.next_left = simd_->tile_rows[width / simd_->lanes] * pitch_;
    if (live_) {
      multiply_live(product, rows, panel, {sums, DType::f32, sum_stride}, workspace);
    } else {
      multiply_stored(product, rows, panel, {sums, DType::f32, sum_stride});
    }
    transform_output(first_tile(block), rows, panel, {sums, width}, sum_stride, workspace);
  }

  /// `sums` has a row for each point.
  void multiply_stored(PanelProduct& product, int64_t rows, int64_t panel, const Patch& sums) const {
    const int64_t width = product.columns;
    const Words words = panels_.factors.words;
    const Sweep sweep(*simd_, rows, width, words);

    const Simd::Shallow* shallow = words == Words::floats ? find_shallow(*simd_, width, pitch_, rows) : nullptr;
    static constexpr std::array<int64_t, 16> adjacent{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    product.panel = weights_ + panels_.start_of(panel);
    for (int64_t point = 0; point < panels_.taps; ++point) {
      product.out = static_cast<float*>(sums.at(point, 0).data);
      for (int64_t channel = 0; channel < panels_.depth; channel += slice_) {
        product.depth = std::min(slice_, panels_.depth - channel);
        product.shift = point * point_stride_ + channel;
        product.start = {channel == 0 ? nullptr : product.out, width};
        product.cold_out = spills_ && channel == 0;
        const float* next = product.panel + product.depth * width;
        product.next_panel = next == weights_ + panels_.floats() ? weights_ : next;
        if (shallow != nullptr) {
          shallow->run(product, product.left[0] + product.shift, adjacent.data(), rows);
        } else {
          sweep(product, resident_ ? 0 : product.depth * width);
        }
        product.panel = next;
      }
    }
  }

  /// Makes one row of the filters' points at a time, so that they are used while they are near.
  void multiply_live(PanelProduct& product, int64_t rows, int64_t panel, const Patch& sums,
                     Workspace& workspace) const {
    const int64_t width = product.columns, side = transforms_.size + 2;
    const int64_t filter_stride = stretch_ * width + 16;
    auto* filters = workspace.get<float>(Use::right, side * filter_stride);
    const Sweep sweep(*simd_, rows, width);
    const float* taps = weights_ + panels_.start_of(panel) / panels_.taps * 9;
    for (int64_t channel = 0; channel < panels_.depth; channel += stretch_) {
      product.depth = std::min(stretch_, panels_.depth - channel);
      product.cold_out = spills_ && channel == 0;
      const int64_t floats = product.depth * width;
      const bool last = channel + stretch_ >= panels_.depth && panel + 1 == panels_.count();
      const int64_t share = resident_ ? 0 : round_up(divide_up(9 * floats, panels_.taps), 16);
      for (int64_t point = 0; point < panels_.taps; ++point, product.shift += point_stride_) {
        if (point % side == 0) transforms_.filter_row(point / side, taps, filters, filter_stride, floats);
        product.panel = filters + point % side * filter_stride;
        product.out = static_cast<float*>(sums.at(point, 0).data);
        product.start = {channel == 0 ? nullptr : product.out, width};
        product.next_panel = (last ? weights_ : taps + 9 * floats) + point * share;
        sweep(product, share);
      }
      taps += 9 * floats;
    }
  }

  /// Tiles that continue each other's lines go through the rest of the epilogue together.
  void transform_output(int64_t first, int64_t count, int64_t panel, Rows sums, int64_t sum_stride,
                        Workspace& workspace) const {
    const int64_t size = transforms_.size;
    const int64_t column = panel * panels_.width;
    const int64_t most = std::max<int64_t>(4096 / (size * size * sums.stride), 1);
    auto* spare = workspace.get<float>(Use::results, most * size * size * sums.stride);
    const int64_t line_step = dilation_[0] * shape_[3];
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const Tile tile = tile_at(first + done);
      const int64_t remaining = divide_up(shape_[3] - tile.x, dilation_[1]);
      run = std::min({most, count - done, divide_up(remaining, size)});
      const int64_t pixels = std::min(remaining, run * size);
      const int64_t pixel = (tile.image * shape_[2] + tile.y) * shape_[3] + tile.x;
      Patch target = epilogue_.target(pixel, column, {spare, DType::f32, sums.stride});
      const int64_t line = target.row_stride * (epilogue_.in_place() ? line_step : most * size);
      if (epilogue_.in_place()) target.row_stride *= dilation_[1];

      WinogradTile out{.points = sums.data + done * sums.stride,
                       .point_stride = sum_stride,
                       .channels = panels_.columns_of(panel),
                       .height = std::min(size, divide_up(shape_[2] - tile.y, dilation_[0])),
                       .out = static_cast<float*>(target.data),
                       .out_line = line,
                       .out_stride = target.row_stride,
                       .finish = epilogue_.finish_at(pixel, column)};
      out.pixels_ahead = pixels_ahead(out.channels);
      Rows& addend = out.finish.addend;
      out.addend_line = addend.stride * line_step;
      addend.stride *= dilation_[1];
      for (int64_t x = 0; x < pixels; x += size) {
        out.width = std::min(size, pixels - x);
        transforms_.output(out);
        out.points += sums.stride;
        out.out += size * out.out_stride;
        if (addend.data != nullptr) addend.data += size * addend.stride;
      }
      for (int64_t y = 0; y < out.height; ++y) {
        epilogue_.complete(target.moved(y * line), pixel + y * line_step, pixels, column, out.channels, workspace,
                           dilation_[1]);
      }
    }
  }

  const Simd* simd_;
  Simd::Winograd transforms_;
  Panels panels_;
  const float* weights_;
  bool live_;
  Strided x_;
  Ints shape_, dilation_, before_, ys_, xs_;
  int64_t tiles_, blocks_;
  std::vector<float> zeros_;
  FusedEpilogue epilogue_;
  int64_t block_tiles_ = 0, block_floats_ = 0, pitch_ = 0, point_stride_ = 0, slice_ = 0;
  int64_t stretch_ = 0;    ///< The channels of a point that lie together.
  bool resident_ = false;  ///< Whether the weights stay in the cache.
  bool spills_ = false;    ///< Whether a block's points and sums do not.
  bool shares_ = false;
  float* shared_ = nullptr;  ///< [block][stretch][point][tile][channel]
};

}  // namespace

Ints tile_starts(int64_t outputs, int64_t size, int64_t dilation) {
  Ints starts;
  for (int64_t grid = 0; grid < std::min(dilation, outputs); ++grid) {
    for (int64_t at = grid; at < outputs; at += size * dilation) starts.push_back(at);
  }
  return starts;
}

void pack_filters(const WinogradVariant& variant, const Strided& from, float* to, Passes& passes) {
  const Simd* simd = &passes.simd();
  Ints offsets;
  for (const Ints& tap : tap_positions({3, 3})) offsets.push_back(tap_offset(from, tap));
  passes.add(variant.panels.count(), [=](int64_t panel, Workspace& workspace) {
    const Panels& panels = variant.panels;
    const int64_t width = panels.width_of(panel);
    const Patch filters{from.data, from.dtype, from.strides[1], from.strides[0]};
    Panels piece = panels;
    piece.taps = 9;
    for (int64_t channel = 0; channel < panels.depth; channel += piece.depth) {
      piece.depth = std::min<int64_t>(16, panels.depth - channel);
      const int64_t floats = piece.depth * width;
      auto* taps = workspace.get<float>(Use::left, 9 * floats);
      std::fill_n(taps, 9 * floats, 0.F);
      pack_panel(*simd, piece, panel, filters.at(channel, 0), offsets, taps, workspace);
      if (!variant.live) {
        variant.transforms.filter(taps, floats, to + panels.start_of(panel) + channel * width, panels.depth * width,
                                  floats);
        continue;
      }
      float* vectors = to + 9 * (panels.start_of(panel) / panels.taps + channel * width);
      for (int64_t at = 0; at < floats; at += panels.lanes) {
        simd->copy(taps + at, floats, 1, vectors + 9 * at, panels.lanes, 1, 9, panels.lanes);
      }
    }
  });
}

void add_winograd(const Problem& problem, const WinogradVariant& variant, const float* weights, Passes& passes) {
  TiledConvolution(problem, variant, weights, passes).add_to(passes);
}

}  // namespace kiln::cpu
