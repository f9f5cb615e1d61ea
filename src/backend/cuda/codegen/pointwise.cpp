// Kernels in which each thread makes its own few elements: Identity, BitCast, Iota, Gather, Pool, Resize and RoiAlign.
#include <algorithm>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/writer.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

constexpr int64_t threads = 256;

struct Split {
  Ints rows, columns;
};

/// The columns are the output's innermost axis, and for a plain Map all further axes that every view keeps together.
/// RoiAlign reads far more than it writes, so its columns are always the channels.
Split split_axes(const Group& group) {
  if (std::holds_alternative<RoiAlign>(group.op)) return {{0, 2, 3}, {1}};
  Split split{memory_order(group.output), {}};
  const auto keeps_together = [&](int64_t axis) {
    if (!std::holds_alternative<Identity>(group.op)) return false;
    const Ints pair{axis, split.columns.front()};
    bool together = merged_axes(group.output, pair).size() == 1;
    for (size_t i = 0; i < group.input_count(); ++i)
      together = together && merged_axes(group.input(i), pair).size() <= 1;
    return together;
  };
  while (!split.rows.empty() && (split.columns.empty() || keeps_together(split.rows.back()))) {
    split.columns.insert(split.columns.begin(), split.rows.back());
    split.rows.pop_back();
  }
  return split;
}

/// The axis along which a transposing copy reads adjacent elements.
std::optional<int64_t> transposed_axis(const Group& group, const Split& split) {
  if (!std::holds_alternative<Identity>(group.op)) return std::nullopt;
  const View& input = group.operands[0];
  if (repeats_along(input, split.columns) || merged_axes(input, split.columns).back().stride == 1) return std::nullopt;
  const auto found = std::ranges::find_if(split.rows, [&](int64_t axis) { return input.strides[axis] == 1; });
  return found == split.rows.end() ? std::nullopt : std::optional(*found);
}

/// The axis of operand 0 that runs along the output's columns, unchanged, if there is one.
std::optional<int64_t> carried_axis(const Group& group, const Split& split) {
  const View& input = group.operands[0];
  const int64_t axis = split.columns[0];
  if (const auto* gather = std::get_if<Gather>(&group.op)) {
    const int64_t index_rank = group.operands[1].rank();
    if (axis < gather->axis) return axis;
    return axis < gather->axis + index_rank ? std::nullopt : std::optional(axis - index_rank + 1);
  }
  const auto* resize = std::get_if<Resize>(&group.op);
  const bool kept = resize != nullptr ? resize->keeps(axis) && resize->shape[axis] == input.shape[axis] : axis < 2;
  return kept ? std::optional(axis) : std::nullopt;
}

/// Rows of an odd length have no aligned runs, but a thread that makes several columns still finds its place only once.
Ints odd_widths(const Group& group, const Split& split) {
  if (split.columns.empty() || !(std::holds_alternative<Resize>(group.op) || std::holds_alternative<Pool>(group.op)))
    return {};
  const std::optional<int64_t> axis = carried_axis(group, split);
  const View& input = group.operands[0];
  if (!axis || input.strides[*axis] != 1 || !input.shape[*axis].is_constant() || input.shape[*axis].multiple_of(2))
    return {};
  Ints widths{7, 5, 3};
  std::erase_if(widths, [&](int64_t width) { return !input.shape[*axis].multiple_of(width); });
  return widths;
}

/// How many adjacent columns one thread can make at once.
int64_t widest(const Group& group, const Split& split) {
  if (split.columns.empty()) return 1;
  if (std::holds_alternative<Identity>(group.op) || std::holds_alternative<Iota>(group.op)) return 8;
  const std::optional<int64_t> axis = carried_axis(group, split);
  return axis ? adjacent_run(group.operands[0], {*axis}) : 1;
}

void write_gather(KernelWriter& out, const Group& group, const Gather& gather) {
  const View& table = group.operands[0];
  const View& indices = group.operands[1];
  Shape table_strides = table.strides;
  table_strides.insert(table_strides.erase(table_strides.begin() + gather.axis), indices.shape.size(), 0);
  Shape index_strides(gather.axis, 0);
  index_strides.insert(index_strides.end(), indices.strides.begin(), indices.strides.end());
  out.pointer("source", 0, table.dtype);
  out.pointer("indices", 1, indices.dtype);
  out.weighted_sum("table_offset", table_strides);
  out.weighted_sum("index_offset", index_strides);
  out.size("length", table.shape[gather.axis]);
  out.size("pitch", table.strides[gather.axis]);
}

void write_pool(KernelWriter& out, const Group& group, const Pool& pool) {
  out.window(pool.window);
  out.sizes("after", pool.window.after);
  out.weighted_sum("plane_offset", with_axes(group.operands[0], {0, 1}).strides);
  out.constants({{"taps", element_count(pool.window.size)},
                 {"takes_max", pool.kind == Pool::Kind::max ? 1 : 0},
                 {"counts_padding", pool.kind == Pool::Kind::mean_with_padding ? 1 : 0}});
}

void write_resize(KernelWriter& out, const Group& group, const Resize& resize) {
  const View& input = group.operands[0];
  Ints moved;
  Shape kept_strides = input.strides;
  Shape steps, starts, divisors;
  bool fits_32_bits = true;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (resize.keeps(axis) && resize.shape[axis] == input.shape[axis]) continue;
    moved.push_back(axis);
    kept_strides[axis] = 0;
    steps.push_back(resize.step[axis]);
    starts.push_back(resize.offset[axis]);
    divisors.push_back(resize.divisor[axis]);
    for (const Dim& term : {resize.shape[axis] * steps.back(), starts.back(), input.shape[axis] * divisors.back()}) {
      fits_32_bits = fits_32_bits && provably_at_most(max(term, -term), INT32_MAX / 2);
    }
  }
  if (!fits_32_bits) out.widen_index();
  out.line(strf("using Weight = {};", input.dtype == DType::f64 ? "f64" : "f32"));
  out.constants({{"moved_axes", std::ssize(moved)}, {"linear", resize.linear ? 1 : 0}});
  out.table("moved_axis", moved);
  out.pointer("source", 0, input.dtype);
  out.weighted_sum("kept_offset", kept_strides);
  out.sizes("extent", with_axes(input, moved).shape);
  out.sizes("pitch", with_axes(input, moved).strides);
  out.sizes("step", steps);
  out.sizes("start", starts);
  out.sizes("divisor", divisors);
}

void write_roi_align(KernelWriter& out, const Group& group, const RoiAlign& op) {
  const View& input = group.operands[0];
  const View& boxes = group.operands[1];
  out.constants({{"samples", op.samples}, {"takes_max", op.max ? 1 : 0}});
  out.table("cells", {op.height, op.width});
  out.pointer("source", 0, input.dtype);
  out.size("image_count", input.shape[0]);
  out.size("image_pitch", input.strides[0]);
  out.weighted_sum("channel_offset", {0, input.strides[1]});
  out.sizes("extent", with_axes(input, {2, 3}).shape);
  out.sizes("pitch", with_axes(input, {2, 3}).strides);
  out.pointer("boxes", 1, boxes.dtype);
  out.weighted_sum("box_offset", {boxes.strides[0]});
  out.size("corner_pitch", boxes.strides[1]);
  out.pointer("images", 2, DType::i64);
  out.weighted_sum("image_offset", group.operands[2].strides);
}

/// A BitCast is a Map that reads another type. A plain copy of 16-bit floats moves integers, since widening a NaN
/// loses its bits.
Group with_bits_kept(Group group) {
  if (const auto* cast = std::get_if<BitCast>(&group.op)) {
    group.operands[0].dtype = cast->dtype;
    group.op = Identity{};
  }
  const DType dtype = group.output.dtype;
  const bool copies = std::holds_alternative<Identity>(group.op) && group.epilogue.is_identity();
  if (copies && group.operands[0].dtype == dtype && computed_as(dtype) != dtype) {
    group.operands[0].dtype = group.output.dtype = DType::u16;
    group.epilogue = Expr::identity(DType::u16);
  }
  return group;
}

Recipe write(const Group& given, KernelWriter::Scope scope, int64_t width, bool rows_first) {
  const Group group = with_bits_kept(given);
  Split split = split_axes(group);
  if (const auto axis = transposed_axis(group, split); axis && rows_first) {
    split.rows = without(split.rows, {*axis});
    split.rows.push_back(*axis);
  }
  const Dim rows = count_along(group.output, split.rows);
  const Dim columns = count_along(group.output, split.columns);
  KernelWriter out(group, scope);
  out.constants({{"width", width}, {"rows_first", rows_first ? 1 : 0}});
  out.size("rows", rows);
  out.size("columns", columns);
  out.epilogue(split.rows, split.columns);
  if (!group.operands.empty()) out.line(strf("using Stored = {};", device_type(group.operands[0].dtype)));
  if (!std::holds_alternative<Identity>(group.op)) out.coordinates(split.rows, split.columns);

  const char* file = "identity";
  if (const auto* iota = std::get_if<Iota>(&group.op)) {
    file = "iota";
    out.widen_index();
    out.size("start", iota->start);
    out.size("step", iota->step);
    out.weighted_sum("position", dense_strides(group.output.shape));
  } else if (const auto* gather = std::get_if<Gather>(&group.op)) {
    file = "gather";
    write_gather(out, group, *gather);
  } else if (const auto* pool = std::get_if<Pool>(&group.op)) {
    file = "pool";
    write_pool(out, group, *pool);
  } else if (const auto* resize = std::get_if<Resize>(&group.op)) {
    file = "resize";
    write_resize(out, group, *resize);
  } else if (const auto* regions = std::get_if<RoiAlign>(&group.op)) {
    file = "roi_align";
    write_roi_align(out, group, *regions);
  } else {
    out.matrix("In", {group.operands[0], 0, split.rows, split.columns});
  }
  return out.finish(file, ceil_div(rows * ceil_div(columns, width), threads), threads);
}

std::vector<Proposal> propose_vectors(const Site& site) {
  const Group group = with_bits_kept(site.group);
  const bool suits = std::holds_alternative<Identity>(group.op) || std::holds_alternative<Gather>(group.op) ||
                     std::holds_alternative<Pool>(group.op) || std::holds_alternative<Resize>(group.op) ||
                     std::holds_alternative<RoiAlign>(group.op);
  if (!suits) return {};
  const Split split = split_axes(group);
  const double ideal = Site::launch_seconds + site.memory_seconds();
  const int64_t columns = site(count_along(group.output, split.columns));
  const int64_t natural = std::min(widest(group, split), per_load(group.output.dtype));
  std::vector<Proposal> proposals;
  const auto add = [&](int64_t width, bool rows_first, double slowdown) {
    proposals.push_back({{{"width", width}, {"rows_first", rows_first ? 1 : 0}}, ideal * slowdown});
  };
  if (transposed_axis(group, split)) {
    add(natural, true, 1.2);
    add(2 * natural, true, 1.1);
  }
  // RoiAlign gains by its loads alone.
  const bool stores_vectors =
      adjacent_run(group.output, split.columns) > 1 || std::holds_alternative<RoiAlign>(group.op);
  if (natural > 1 && columns > 1) add(natural, false, stores_vectors && proposals.empty() ? 1 : 1.8);
  if (natural > 2 && stores_vectors) add(natural / 2, false, 1.3);
  for (const int64_t width : odd_widths(group, split)) add(width, false, 1.5);
  add(1, false, 1.7);
  return proposals;
}

}  // namespace

const Family elements_family{"elements", nullptr, [](const Group& group, const Chip&, const Settings&) {
                               return write(group, KernelWriter::Scope::general, 1, false);
                             }};

const Family vectors_family{"vectors", propose_vectors, [](const Group& group, const Chip&, const Settings& settings) {
                              return write(group, KernelWriter::Scope::guarded, settings["width"],
                                           settings["rows_first"] != 0);
                            }};

}  // namespace kiln::cuda
