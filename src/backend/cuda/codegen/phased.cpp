// Kernels that take several launches: Sort, Scatter, Suppress and Accumulate. No block ever waits for another; what one
// launch hands to the next lies in scratch.
#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/writer.h"
#include "core/text.h"

namespace kiln::cuda {
namespace {

constexpr int64_t sorting_threads = 512;

bool fits_a_word(const Dim& value) { return provably_at_most(value, INT32_MAX); }

/// What `sorting.cuh` does.
struct Sorting {
  Dim lines, length, wanted;
  bool wide_keys = false;

  void declare(KernelWriter& out) const {
    out.line(strf("using Key = u{};\nusing Position = u{};", wide_keys ? 64 : 32, fits_a_word(length) ? 32 : 64));
    out.size("lines", lines);
    out.size("length", length);
    out.size("wanted", wanted);
  }

  /// Returns where the sorted entries are.
  size_t add_to(Phases& phases, const Bindings& sizes) const {
    constexpr int64_t tile = 2 * sorting_threads;
    const int64_t count = lines.evaluate(sizes);
    const int64_t size = length.evaluate(sizes);
    const int64_t bytes = count * size * (wide_keys || !fits_a_word(length) ? 16 : 8);
    size_t to = phases.reserve(bytes);
    size_t from = phases.reserve(size > tile ? bytes : 0);
    int64_t span = std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size))), tile);
    phases.launches.push_back({0, divide_up(count * divide_up(size, span) * span, tile), span, {to}});
    for (; span < size; span *= 2) {
      std::swap(from, to);
      const int64_t entries = count * divide_up(size, span) * std::min(span, wanted.evaluate(sizes));
      phases.launches.push_back({1, divide_up(entries, sorting_threads), span, {to, from}});
    }
    return to;
  }
};

Recipe write_sort(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  const View& input = group.operands[0];
  const int64_t axis = input.rank() - 1;
  const Ints rows = axes_between(0, axis);
  const Sorting sorting{count_along(input, rows), input.shape[axis], group.output.shape[axis],
                        size_of(input.dtype) == 8};
  KernelWriter out(group, KernelWriter::Scope::general);
  sorting.declare(out);
  out.constants({{"descending", std::get<Sort>(group.op).descending ? 1 : 0}});
  out.matrix("In", {input, 0, rows, {axis}});
  out.epilogue(rows, {axis});
  return out.finish_in_phases("sort", sorting_threads, [sorting](const Bindings& sizes) {
    Phases phases;
    const size_t sorted = sorting.add_to(phases, sizes);
    const int64_t results = sorting.lines.evaluate(sizes) * sorting.wanted.evaluate(sizes);
    phases.launches.push_back({2, divide_up(results, sorting_threads), 0, {sorted}});
    return phases;
  });
}

Recipe write_scatter(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  const Scatter::Kind kind = std::get<Scatter>(group.op).kind;
  const View& indices = group.operands[1];
  const Dim rows = group.output.shape[0];
  const Dim columns = group.output.shape[1];
  const int64_t width = columns.multiple_of(4) ? 4 : 1;
  const Sorting sorting{1, indices.shape[0], indices.shape[0], !fits_a_word(rows)};
  KernelWriter out(group, KernelWriter::Scope::general);
  sorting.declare(out);
  out.constants({{"kind", static_cast<int64_t>(kind)}, {"width", width}});
  out.size("rows", rows);
  out.size("columns", columns);
  out.matrix("Data", {group.operands[0], 0, {0}, {1}});
  out.pointer("indices", 1, indices.dtype);
  out.offset("index_offset", indices, {0});
  out.matrix("Updates", {group.operands[2], 2, {0}, {1}});
  out.epilogue({0}, {1});
  return out.finish_in_phases("scatter", sorting_threads, [=](const Bindings& sizes) {
    const int64_t height = rows.evaluate(sizes);
    Phases phases;
    size_t noted = 0;
    if (kind == Scatter::Kind::replace) {
      noted = phases.reserve(8 * height);
      phases.launches.push_back({0, divide_up(height, sorting_threads), 0, {noted}});
      phases.launches.push_back({1, divide_up(sorting.length.evaluate(sizes), sorting_threads), 0, {noted}});
    } else {
      noted = sorting.add_to(phases, sizes);
    }
    phases.launches.push_back({2, divide_up(height * (columns.evaluate(sizes) / width), sorting_threads), 0, {noted}});
    return phases;
  });
}

Recipe write_suppress(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  static constexpr int64_t chunk = 1024;
  const View& boxes = group.operands[0];
  const View& order = group.operands[1];
  KernelWriter out(group, KernelWriter::Scope::general);
  out.size("box_count", boxes.shape[1]);
  out.size("classes", order.shape[1]);
  out.size("length", order.shape[2]);
  out.matrix("Boxes", {boxes, 0, {0, 1}, {2}});
  out.matrix("Order", {order, 1, {0, 1}, {2}});
  out.pointer("threshold", 2, group.operands[2].dtype);
  out.pointer("limit", 3, DType::i64);
  out.epilogue({0, 1}, {2});
  return out.finish_in_phases("suppress", chunk, [shape = order.shape](const Bindings& sizes) {
    const int64_t rows = shape[0].evaluate(sizes) * shape[1].evaluate(sizes);
    const int64_t length = shape[2].evaluate(sizes);
    const int64_t pitch = std::min(length, chunk);
    Phases phases;
    const std::array areas{phases.reserve(8 * rows), phases.reserve(16 * rows * length),
                           phases.reserve(4 * rows * divide_up(pitch, 32) * pitch), phases.reserve(rows * pitch)};
    for (int64_t first = 0; first < length; first += chunk) {
      phases.launches.push_back({0, rows * divide_up(std::min(length - first, chunk), chunk / 32), first, areas});
      phases.launches.push_back({1, rows, first, areas});
    }
    return phases;
  });
}

Recipe write_accumulate(const Group& group, const Chip& /*chip*/, const Settings& /*settings*/) {
  static constexpr int64_t scanning_threads = 256;
  const auto& op = std::get<Accumulate>(group.op);
  const View& input = group.operands[0];
  const Ints rows = without(memory_order(input), {op.axis});
  const Dim lines = count_along(input, rows);
  const Dim length = input.shape[op.axis];
  const bool side_by_side = !rows.empty() && memory_order(input).back() != op.axis && provably_at_most(4096, lines);
  // A piece of a product might overflow where the running product has long been 0.
  const bool in_order = op.kind == Accumulate::Kind::product && is_floating(input.dtype);
  const bool by_blocks = !side_by_side && !in_order && !provably_at_most(length, 32);
  KernelWriter out(group, KernelWriter::Scope::general);
  out.line(strf("using Total = {};", is_floating(input.dtype) ? "f64" : "u64"));
  out.constants({{"kind", static_cast<int64_t>(op.kind)}, {"by_blocks", by_blocks ? 1 : 0}});
  out.size("lines", lines);
  out.size("length", length);
  out.matrix("In", {input, 0, rows, {op.axis}});
  out.epilogue(rows, {op.axis});
  return out.finish_in_phases("accumulate", scanning_threads, [=](const Bindings& sizes) {
    constexpr int64_t shortest_piece = 2048;
    constexpr int64_t enough_blocks = 1024;
    const int64_t count = std::max<int64_t>(lines.evaluate(sizes), 1);
    const int64_t size = length.evaluate(sizes);
    if (!by_blocks) return Phases{{{1, divide_up(count, scanning_threads)}}};
    const int64_t piece =
        std::max(round_up(divide_up(size, divide_up(enough_blocks, count)), scanning_threads), shortest_piece);
    const int64_t blocks = count * divide_up(size, piece);
    Phases phases;
    const size_t totals = phases.reserve(size > piece ? 8 * blocks : 0);
    if (size > piece) phases.launches.push_back({0, blocks, piece, {totals}});
    phases.launches.push_back({1, blocks, piece, {totals}});
    return phases;
  });
}

}  // namespace

const Family sort_family{"sort", nullptr, write_sort};
const Family scatter_family{"scatter", nullptr, write_scatter};
const Family suppress_family{"suppress", nullptr, write_suppress};
const Family accumulate_family{"accumulate", nullptr, write_accumulate};

}  // namespace kiln::cuda
