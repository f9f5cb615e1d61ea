#include "backend/cuda/codegen/writer.h"

#include <algorithm>

#include "core/error.h"

namespace kiln::cuda {
namespace {

// Leaves room for the tile or the padding by which an index may overshoot.
constexpr int64_t narrow_limit = INT32_MAX - (1 << 24);

/// How far apart two elements of the view can be.
Dim span(const View& view) {
  Dim total;
  for (int axis = 0; axis < view.rank(); ++axis) {
    total += max(view.strides[axis], -view.strides[axis]) * (view.shape[axis] - 1);
  }
  return total;
}

}  // namespace

Operand operand_of(const Group& chain, const Group& link, size_t number) {
  const View* view = number < link.input_count() ? &link.input(number) : &link.output;
  const std::vector<const View*> views = chain.views();
  return {*view, static_cast<size_t>(std::ranges::find(views, view) - views.begin())};
}

Finish Finish::of(const Group& chain, const Group& link) {
  Finish finish{link.result_dtype(), link.epilogue, {}, operand_of(chain, link, link.input_count())};
  for (size_t i = link.operands.size(); i < link.input_count(); ++i)
    finish.extras.push_back(operand_of(chain, link, i));
  return finish;
}

KernelWriter::KernelWriter(const Group& group, Scope scope) : group_(group) {
  for (const View* each : group.views()) {
    const View& view = *each;
    for (const Dim& reach : {span(view), product(view.shape)}) {
      if (scope == Scope::guarded) guard(reach, narrow_limit);
      if (scope == Scope::general && !provably_at_most(reach, narrow_limit)) recipe_.wide_index = true;
    }
    if (scope == Scope::guarded) guard(1, product(view.shape));
  }
}

void KernelWriter::tensor_map(std::function<TensorMap(const Arguments&)> encode) {
  recipe_.tensor_maps.push_back(std::move(encode));
}

void KernelWriter::guard(const Dim& value, const Dim& limit) {
  if (!provably_at_most(value, limit)) recipe_.guards.push_back({value, limit});
}

std::string KernelWriter::text_of(const Dim& value) {
  if (value.is_constant()) return strf("Index({})", value.value());
  const auto slot = static_cast<size_t>(std::ranges::find(recipe_.sizes, value) - recipe_.sizes.begin());
  if (slot == recipe_.sizes.size()) recipe_.sizes.push_back(value);
  return strf("p.size[{}]", slot);
}

std::string KernelWriter::position_in(const std::string& counter, const Dim& inner, const Dim& size, bool outermost) {
  if (inner == 0 || size == 0) return "0";
  std::string text = strf("Unsigned({})", counter);
  if (inner != 1) text += strf(" / Unsigned({})", text_of(inner));
  if (!outermost) text += strf(" % Unsigned({})", text_of(size));
  return strf("Index({})", text);
}

void KernelWriter::line(const std::string& text) { body_ += text + "\n"; }

void KernelWriter::constants(std::initializer_list<std::pair<const char*, int64_t>> values) {
  for (const auto& [name, value] : values) line(strf("static constexpr int {} = {};", name, value));
}

void KernelWriter::size(std::string_view name, const Dim& value) {
  line(strf("static DEVICE Index {}(const Params& p) {{ return {}; }}", name, text_of(value)));
}

void KernelWriter::sizes(std::string_view name, const Shape& values) {
  std::string choice;
  for (size_t i = 0; i < values.size(); ++i) choice += strf("i == {} ? {} : ", i, text_of(values[i]));
  line(strf("static DEVICE Index {}(const Params& p, int i) {{ return {}0; }}", name, choice));
}

void KernelWriter::table(std::string_view name, const Ints& values) {
  std::string choice;
  for (size_t i = 0; i < values.size(); ++i) choice += strf("i == {} ? {} : ", i, values[i]);
  line(strf("static constexpr int {}(int i) {{ return {}1; }}", name, choice));
}

void KernelWriter::real(std::string_view name, double value) {
  line(strf("static DEVICE double {}() {{ return {}; }}", name, real_literal(value, DType::f64)));
}

void KernelWriter::pointer(std::string_view name, size_t number, DType dtype) {
  line(strf("static DEVICE {0}* {1}(const Params& p) {{ return static_cast<{0}*>(p.pointer[{2}]); }}",
            device_type(dtype), name, number));
}

void KernelWriter::offset(std::string_view name, const View& view, const Ints& axes) {
  const std::vector<Extent> extents = merged_axes(view, axes);
  std::string sum = "0";
  Dim inner = 1;
  for (size_t i = extents.size(); i-- > 0;) {
    if (extents[i].stride != 0) {
      sum += " + " + position_in("i", inner, extents[i].size, i == 0);
      sum += " * " + text_of(extents[i].stride);
    }
    inner *= extents[i].size;
  }
  line(strf("static DEVICE Index {}(const Params& p, Index i) {{ return {}; }}", name, sum));
}

void KernelWriter::weighted_sum(std::string_view name, const Shape& strides) {
  std::string sum = "0";
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) sum += strf(" + at[{}] * {}", axis, text_of(strides[axis]));
  }
  line(strf("static DEVICE Index {}(const Params& p, const Index* at) {{ return {}; }}", name, sum));
}

void KernelWriter::coordinates(const Ints& rows, const Ints& columns) {
  const Shape& shape = group_.output.shape;
  std::vector<std::string> positions(std::max<size_t>(shape.size(), 1), "0");
  for (const auto& [counter, axes] : {std::pair{"row", &rows}, std::pair{"column", &columns}}) {
    Dim inner = 1;
    for (size_t i = axes->size(); i-- > 0;) {
      positions[(*axes)[i]] = position_in(counter, inner, shape[(*axes)[i]], i == 0);
      inner *= shape[(*axes)[i]];
    }
  }
  constants({{"rank", std::ssize(positions)}});
  line("static DEVICE void locate(const Params& p, Index row, Index column, Index* at) {");
  for (size_t axis = 0; axis < positions.size(); ++axis) line(strf("  at[{}] = {};", axis, positions[axis]));
  line("}");
}

void KernelWriter::matrix(std::string_view name, const Matrix& matrix, const std::function<void()>& members) {
  const std::vector<Extent> columns = merged_axes(matrix.view, matrix.columns);
  line(strf("struct {} {{\nusing T = {};", name, device_type(matrix.view.dtype)));
  constants({{"run", adjacent_run(matrix.view, matrix.columns, matrix.longest_run)},
             {"adjacent", !columns.empty() && columns.back().stride == 1 ? 1 : 0},
             {"by_column", repeats_along(matrix.view, matrix.columns) ? 0 : 1}});
  pointer("data", matrix.pointer, matrix.view.dtype);
  offset("row", matrix.view, matrix.rows);
  offset("column", matrix.view, matrix.columns);
  if (members) members();
  line("};");
}

void KernelWriter::scope(std::string_view name, const std::function<void()>& members) {
  line(strf("struct {} {{", name));
  members();
  line("};");
}

void KernelWriter::window(const Window& window) { this->window(window, {group_.operands[0], 0}, group_.output.shape); }

void KernelWriter::window(const Window& window, const Operand& operand, const Shape& output) {
  const View& input = operand.view;
  const Ints space = axes_between(2, input.rank());
  table("size", window.size);
  table("stride", window.stride);
  table("dilation", window.dilation);
  sizes("before", window.before);
  sizes("extent", with_axes(input, space).shape);
  sizes("pitch", with_axes(input, space).strides);
  sizes("output_extent", {output.begin() + 2, output.end()});
  pointer("source", operand.pointer, input.dtype);
  size("images", input.shape[0]);
  size("image_pitch", input.shape[0] == 1 ? 0 : input.strides[0]);
  size("channel_pitch", input.strides[1]);
}

void KernelWriter::epilogue(const Ints& rows, const Ints& columns, int64_t longest_run) {
  epilogue(Finish::of(group_, group_), rows, columns, longest_run);
}

void KernelWriter::epilogue(const Finish& finish, const Ints& rows, const Ints& columns, int64_t longest_run) {
  line(strf("using Result = {};", device_type(finish.result)));
  matrix("Out", {finish.output.view, finish.output.pointer, rows, columns, longest_run});
  struct Set {
    const char* type;
    const char* variable;
    std::string fields, reads, visits, uniform_reads;
  };
  std::array<Set, 2> sets{{{"ColumnExtras", "by_column"}, {"CellExtras", "by_cell"}}};
  std::vector<InputCode> inputs{{"result", ""}};
  for (const auto& [extra, number] : finish.extras) {
    const size_t n = inputs.size();
    matrix(strf("X{}", n), {extra, number, rows, columns, longest_run});
    Set& set = sets[is_column_extra(extra, rows) ? 0 : 1];
    if (is_column_extra(extra, rows) && repeats_along(extra, columns)) {
      set.fields += strf("  PackOf<X{0}, 1> x{0};\n", n);
      set.uniform_reads += strf(" x{0} = load<X{0}, 1>(p, 0, 0, 1);", n);
      inputs.push_back({strf("{}.x{}", set.variable, n), "0"});
      continue;
    }
    set.fields += strf("  PackOf<X{0}, V> x{0};\n", n);
    if (finish.held == n - 1) {
      set.fields += strf("  DEVICE auto& held() {{ return x{}; }}\n", n);
    } else {
      set.reads += strf(" x{0} = load<X{0}, V>(p, row, column, end);", n);
    }
    set.visits += strf(" visit(x{});", n);
    inputs.push_back({strf("{}.x{}", set.variable, n), "i"});
  }
  for (const Set& set : sets) {
    line(
        strf("template <int V> struct {} {{\n{}"
             "  DEVICE void read_uniform(const Params& p) {{{} }}\n"
             "  DEVICE void read(const Params& p, Index row, Index column, Index end) {{ read_uniform(p);{} }}\n"
             "  template <class Visit> DEVICE void each(Visit visit) {{{} }}\n}};",
             set.type, set.fields, set.uniform_reads, set.reads, set.visits));
  }
  line(
      strf("template <int V> static DEVICE auto epilogue(Result result, const ColumnExtras<V>& by_column, "
           "const CellExtras<V>& by_cell, int i) {{\n{}}}",
           expression_code(finish.expr, inputs)));
}

Recipe KernelWriter::finish(std::string_view file, const Dim& blocks, int64_t threads, int64_t resident) {
  recipe_.entry = strf("kiln_{}", file);
  recipe_.blocks = blocks;
  recipe_.threads = threads;
  // Only a precision that asks for speed admits the hardware's rough functions.
  const auto stores_roughly = [](const Group& link) {
    return computed_as(link.output.dtype) != link.output.dtype || link.quantizes();
  };
  const bool rough = group_.precision != Precision::fp32 && stores_roughly(group_) &&
                     std::ranges::all_of(group_.earlier, [&](const Group& link) {
                       return stores_roughly(link) || link.epilogue.is_identity();
                     });
  const size_t maps = recipe_.tensor_maps.size();
  recipe_.source = strf(R"(#include "hints.cuh"
using Index = i{3};
using Unsigned = u{3};
struct Params {{ {4}void* pointer[{5}]; Hints<{11}> hints; {10}Index size[{6}]; }};
constexpr int threads = {0};
constexpr bool half_output = {7};
#include "math.cuh"
#include "matrix.cuh"
namespace kernel {{
{8}#include "{9}.cuh"
}}
extern "C" __global__ void __launch_bounds__({0}, {1}) {2}(const __grid_constant__ Params p) {{
  p.hints.fetch_upcoming();
  kernel::compute(p);
}}
)",
                        threads, resident, recipe_.entry, recipe_.wide_index ? 64 : 32,
                        maps > 0 ? strf("TensorMap map[{}]; ", maps) : "", group_.views().size(),
                        std::max<size_t>(recipe_.sizes.size(), 1), rough, body_, file,
                        recipe_.phases ? "void* area[4]; i64 phase, number; " : "", most_upcoming);
  return std::move(recipe_);
}

Recipe KernelWriter::finish_in_phases(std::string_view file, int64_t threads,
                                      std::function<Phases(const Bindings&)> phases) {
  recipe_.phases = std::move(phases);
  widen_index();
  return finish(file, 0, threads);
}

}  // namespace kiln::cuda
