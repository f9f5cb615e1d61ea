// Identity, BitCast, Iota and Gather.
#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

/// Views of one shape as matrices: the columns are the longest stretch at the end of `order` that merges into one
/// axis in all of them.
struct Matrix {
  Matrix(std::vector<Strided> views, const Destination& destination) {
    views.insert(views.end(), destination.extras.begin(), destination.extras.end());
    views.push_back(destination.out);
    row_axes = in_memory_order(other_axes(destination.out, {}), destination.out);
    while (!row_axes.empty()) {
      Ints wider = column_axes;
      wider.insert(wider.begin(), row_axes.back());
      if (!Walk(views, wider).is_one_run()) break;
      column_axes = wider;
      row_axes.pop_back();
    }
    // A view that is strided along the columns is transposed, best with rows along which it is dense.
    const Walk columns(views, column_axes);
    for (size_t i = 0; i < views.size(); ++i) {
      if (columns.step(i) == 0 || columns.step(i) == 1) continue;
      row_axes = in_memory_order(row_axes, views[i]);
      break;
    }
  }

  Ints row_axes, column_axes;
};

/// Calls `visit(row, rows, column, columns, workspace)` for tiles that lie within a run of `rows`.
template <class Visit>
void add_tiles(const Walk& rows, int64_t columns, Passes& passes, const Visit& visit) {
  constexpr int64_t tile_elements = 4096;
  const int64_t run = rows.run_length();
  const int64_t width = std::min(columns, tile_elements / std::min<int64_t>(run, 16));
  const int64_t height = std::min(run, round_up(tile_elements / width, 16));
  const int64_t across = divide_up(columns, width);
  const int64_t down = divide_up(run, height);
  passes.add_ranges(rows.count() / run * down * across, width * height,
                    [=](int64_t first, int64_t end, Workspace& workspace) {
                      for (int64_t tile = first; tile < end; ++tile) {
                        const int64_t column = tile % across * width;
                        const int64_t row = tile / across % down * height;
                        visit(tile / across / down * run + row, std::min(height, run - row), column,
                              std::min(width, columns - column), workspace);
                      }
                    });
}

}  // namespace

void add_map(const Strided& input, const Destination& destination, Passes& passes) {
  if (element_count(input.shape) == 0) return;
  const Matrix matrix({input}, destination);
  const Walk walk({input}, matrix.row_axes);
  const Walk line({input}, matrix.column_axes);
  const Patch source{input.data, input.dtype, walk.step(0), line.step(0)};
  const Epilogue epilogue(passes.simd(), destination, matrix.row_axes, matrix.column_axes);
  add_tiles(walk, line.count(), passes,
            [=](int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace) {
              epilogue.write(source.moved(walk.offset(0, row)).at(0, column), row, rows, column, columns, workspace);
            });
}

Strided floats_along(const Strided& view, int64_t axis, Passes& passes) {
  if (view.dtype == DType::f32 && (view.strides[axis] == 1 || view.shape[axis] <= 1)) return view;
  Ints order = other_axes(view, {axis});
  const Strided distinct = without_repeats(view, order);
  order.push_back(axis);
  const Strided copy = passes.scratch(DType::f32, distinct.shape, order);
  add_map(distinct, store_in(copy), passes);
  return broadcast(copy, view.shape);
}

Strided stored_in(DType dtype, const Strided& view, Passes& passes) {
  if (view.dtype == dtype) return view;
  const Strided copy = passes.scratch(dtype, view.shape, in_memory_order(other_axes(view, {}), view));
  add_map(view, store_in(copy), passes);
  return copy;
}

void plan_bit_cast(const Problem& problem, Passes& passes) {
  Strided bits = problem.operands[0];
  bits.dtype = std::get<BitCast>(problem.op).dtype;
  add_map(bits, problem.destination, passes);
}

void plan_iota(const Problem& problem, Passes& passes) {
  const auto& op = std::get<Iota>(problem.op);
  const auto start = static_cast<uint64_t>(op.start.evaluate(problem.sizes));
  const auto step = static_cast<uint64_t>(op.step.evaluate(problem.sizes));
  const Epilogue epilogue(passes.simd(), problem.destination, {}, {0});
  add_tiles(Walk({problem.destination.out}, {}), problem.destination.out.shape[0], passes,
            [=](int64_t /*row*/, int64_t /*rows*/, int64_t column, int64_t columns, Workspace& workspace) {
              auto* values = workspace.get<uint64_t>(Workspace::Use::results, columns);
              for (int64_t i = 0; i < columns; ++i) values[i] = start + step * (column + i);
              epilogue.write({values, DType::i64}, 0, 1, column, columns, workspace);
            });
}

void plan_gather(const Problem& problem, Passes& passes) {
  const Strided& table = problem.operands[0];
  const Ints& shape = problem.destination.out.shape;
  const int64_t axis = std::get<Gather>(problem.op).axis;
  const int64_t index_rank = std::ssize(problem.operands[1].shape);
  Ints table_axes(shape.size(), -1);
  Ints index_axes(shape.size(), -1);
  for (int64_t at = 0; at < std::ssize(shape); ++at) {
    if (at >= axis && at < axis + index_rank) {
      index_axes[at] = at - axis;
    } else {
      table_axes[at] = at < axis ? at : at - index_rank + 1;
    }
  }
  const std::vector views{rearranged(table, table_axes, shape), rearranged(problem.operands[1], index_axes, shape)};
  const Matrix matrix(views, problem.destination);
  const Walk walk(views, matrix.row_axes);
  const Walk line(views, matrix.column_axes);
  const Epilogue epilogue(passes.simd(), problem.destination, matrix.row_axes, matrix.column_axes);
  const Patch data{table.data, table.dtype, 0, line.step(0)};
  const Patch indices{views[1].data, views[1].dtype, 0, line.step(1)};
  const int64_t entries = table.shape[axis];
  const int64_t entry_stride = table.strides[axis];

  // Where a row's element comes from; null if its index is outside the table.
  const auto find = [=](const Patch& data_row, const Patch& index_row, int64_t column) -> void* {
    const void* index = index_row.at(0, column).data;
    int64_t entry =
        indices.dtype == DType::i32 ? *static_cast<const int32_t*>(index) : *static_cast<const int64_t*>(index);
    if (entry < 0) entry += entries;
    return entry < 0 || entry >= entries ? nullptr : data_row.at(0, column).moved(entry * entry_stride).data;
  };
  add_tiles(walk, line.count(), passes,
            [=](int64_t first, int64_t rows, int64_t column, int64_t columns, Workspace& workspace) {
              const size_t size = size_of(data.dtype);
              auto* values = workspace.get<std::byte>(Workspace::Use::results, columns * static_cast<int64_t>(size));
              for (int64_t row = first; row < first + rows; ++row) {
                const Patch data_row = data.moved(walk.offset(0, row));
                const Patch index_row = indices.moved(walk.offset(1, row));
                Patch result{indices.column_stride == 0 ? find(data_row, index_row, column) : nullptr, data.dtype, 0,
                             data.column_stride};
                if (result.data == nullptr) {
                  result = {values, data.dtype};
                  std::memset(values, 0, columns * size);
                  for (int64_t i = 0; i < columns; ++i) {
                    if (const void* from = find(data_row, index_row, column + i))
                      std::memcpy(values + i * size, from, size);
                  }
                }
                epilogue.write(result, row, 1, column, columns, workspace);
              }
            });
}

}  // namespace kiln::cpu
