#include "backend/cuda/codegen/hopper_product.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/hopper.h"
#include "backend/cuda/codegen/product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

using Term = HopperProduct::Term;

constexpr int64_t widest_tile = 256;

bool suits_im2col(const Window& window) {
  if (window.rank() != 2) return false;
  for (int axis = 0; axis < 2; ++axis) {
    // The corners of the window's box are 8-bit fields.
    const bool small = provably_at_most(max(window.before[axis], window.after[axis]), 127) && window.span(axis) <= 128;
    if (!small || window.stride[axis] > 8) return false;
  }
  return true;
}

/// Windows that tile a dense image are images of their own, one pixel wide, with a row of the window as the channels.
/// That suits TMA even if the image has three channels.
void fold_patches(Term& term) {
  Window& window = term.window.value();
  View& view = term.input.view;
  if (window.rank() != 2 || window.size != window.stride) return;
  for (int axis = 0; axis < 2; ++axis) {
    if (window.before[axis] != 0 || window.after[axis] != 0 || window.dilation[axis] != 1) return;
  }
  const std::vector<Extent> line = merged_axes(view, {3, 1});
  const std::vector<Extent> lines = merged_axes(view, {0, 2});
  if (line.size() != 1 || line[0].stride != 1 || lines.size() != 1) return;
  if (view.shape[0] != 1 && view.shape[2] != term.output[2] * window.size[0]) return;
  term.channels *= window.size[1];
  term.taps = window.size[0];
  view.shape = {view.shape[0] * term.output[2], term.channels, window.size[0], term.output[3]};
  view.strides = {lines[0].stride * window.size[0], 1, lines[0].stride, term.channels};
  term.output = {view.shape[0], term.output[1], 1, term.output[3]};
  window.size[1] = 1;
  window.stride = {1, 1};
}

/// `input` stands in for the link's first operand.
std::optional<HopperProduct> single_product(const Group& chain, const Group& link, const Operand& input) {
  const std::optional<Product> product = Product::of(link);
  const std::optional<DType> element = product ? multiplied_type(link) : std::nullopt;
  if (!product || !element || !product->has_constant_weights() || product->batches != 1 || product->transposed)
    return {};
  if (input.view.dtype != *element || (*element == DType::f32 && link.precision == Precision::fp32)) return {};
  if (!product->channels.is_constant()) return {};

  Term term{input,
            {},
            link.output.shape,
            {product->right.view, operand_of(chain, link, 1).pointer},
            product->channels.value(),
            product->taps};
  if (product->window != nullptr) {
    term.window = *product->window;
    fold_patches(term);
    if (!suits_im2col(*term.window)) return {};
  }
  View& view = term.input.view;
  const int64_t run = per_load(*element);
  if (adjacent_run(view, product->left.columns, run) < run) return {};
  const std::vector<Extent> rows = merged_axes(view, product->row_axes);
  if (std::ranges::any_of(rows, [](const Extent& row) { return !provably_at_most(1, row.stride); })) return {};
  if (!term.window) {
    if (rows.size() > 1) return {};
    view.shape = {product->rows, term.channels};
    view.strides = {rows.empty() ? 0 : rows[0].stride, 1};
  }
  return HopperProduct{
      *element, 0,  product->rows,          product->columns.value(), product->row_axes, product->column_axes,
      {term},   {}, Finish::of(chain, link)};
}

/// TMA fetches one input of the Map, and the others become the extras of the prologue.
std::optional<HopperProduct> mapped_product(const Group& chain, const Group& link) {
  const Group& map = chain.earlier[0];
  if (link.operands.empty() || !coincide(map.output, link.operands[0]) || size_of(map.output.dtype) != 2 ||
      map.epilogue.dtype() == DType::f64)
    return {};
  if (std::ranges::count(chain.views(), map.output.buffer, &View::buffer) != 2) return {};
  for (size_t source = 0; source < map.input_count(); ++source) {
    std::optional<HopperProduct> found = single_product(chain, link, operand_of(chain, map, source));
    if (!found || found->terms[0].window || found->element != map.output.dtype) continue;
    Finish prologue{DType::f32, {}, {}, operand_of(chain, map, map.input_count())};
    std::vector<int> steps(map.input_count());
    for (size_t i = 0; i < map.input_count(); ++i) {
      if (i != source) prologue.extras.push_back(operand_of(chain, map, i));
    }
    for (const Expr::Step& step : map.epilogue.steps()) {
      if (step.fn != Fn::input) continue;
      const auto number = static_cast<size_t>(step.integer);
      steps[number] = prologue.expr.input(static_cast<int>(number == source  ? 0
                                                           : number < source ? number + 1
                                                                             : number),
                                          step.dtype);
    }
    prologue.expr = prologue.expr.rooted_at(prologue.expr.inline_call(map.epilogue, steps));
    found->prologue = std::move(prologue);
    return found;
  }
  return {};
}

/// The last of the steps that take this input in by additions alone, each read by nothing but the next.
int sum_that_holds(const Expr& expr, int input) {
  const std::vector<Expr::Step>& steps = expr.steps();
  const auto is_input = [&](const Expr::Step& step) { return step.fn == Fn::input && step.integer == input; };
  int sum = static_cast<int>(std::ranges::find_if(steps, is_input) - steps.begin());
  while (sum < std::ssize(steps)) {
    const auto reads = [&](const Expr::Step& step) { return std::ranges::count(step.args, sum); };
    const auto reader = std::ranges::find_if(steps, reads);
    if (reader == steps.end() || reader->fn != Fn::add || reads(*reader) != 1 ||
        std::ranges::count_if(steps, reads) != 1)
      return sum;
    sum = static_cast<int>(reader - steps.begin());
  }
  return -1 - input;  // It is not used.
}

/// f(b + (a + bias)) is f((a + b) + (0 + bias)), so both products can share their sums.
std::optional<HopperProduct> summed_product(const Group& chain, const Group& link) {
  const Group& first = chain.earlier[0];
  const auto added =
      std::ranges::find_if(link.extras, [&](const View& extra) { return coincide(extra, first.output); });
  if (added == link.extras.end() || std::ranges::count(chain.views(), first.output.buffer, &View::buffer) != 2)
    return {};
  const auto number = static_cast<int>(added - link.extras.begin()) + 1;
  if (sum_that_holds(first.epilogue, 0) != std::ssize(first.epilogue.steps()) - 1 ||
      sum_that_holds(link.epilogue, 0) != sum_that_holds(link.epilogue, number) ||
      first.epilogue.dtype() != DType::f32) {
    return {};
  }
  std::optional<HopperProduct> sum = single_product(chain, link, operand_of(chain, link, 0));
  const std::optional<HopperProduct> other = single_product(chain, first, operand_of(chain, first, 0));
  if (!sum || !other || sum->element != other->element || sum->column_axes != other->column_axes) return {};
  sum->terms.push_back(other->terms[0]);

  Finish joined{DType::f32, {}, {}, sum->finish.output};
  const auto inputs_of = [&](const Finish& part, int skipped) {
    std::vector<int> steps(part.extras.size() + 1);
    for (const Expr::Step& step : part.expr.steps()) {
      if (step.fn != Fn::input || step.integer == 0 || step.integer == skipped) continue;
      joined.extras.push_back(part.extras[step.integer - 1]);
      steps[step.integer] = joined.expr.input(static_cast<int>(joined.extras.size()), step.dtype);
    }
    return steps;
  };
  std::vector<int> inner = inputs_of(other->finish, 0);
  inner[0] = joined.expr.real(-0.0, DType::f32);  // Adding it changes nothing, so the compiler drops it.
  std::vector<int> outer = inputs_of(sum->finish, number);
  outer[0] = joined.expr.input(0, DType::f32);
  outer[number] = joined.expr.inline_call(first.epilogue, inner);
  joined.expr = joined.expr.rooted_at(joined.expr.inline_call(link.epilogue, outer));
  sum->finish = std::move(joined);
  return sum;
}

/// Of the chain up to this link, which is its first or its second.
std::optional<HopperProduct> product_ending_in(const Group& chain, const Group& link) {
  if (link.operands.empty()) return {};
  if (chain.earlier.empty() || &link == chain.earlier.data())
    return single_product(chain, link, operand_of(chain, link, 0));
  if (!chain.earlier[0].transient) return {};
  return std::holds_alternative<Identity>(chain.earlier[0].op) ? mapped_product(chain, link)
                                                               : summed_product(chain, link);
}

std::optional<HopperProduct> followed_product(const Group& chain) {
  const Group& link = chain.earlier.back();
  std::optional<HopperProduct> found = product_ending_in(chain, link);
  const std::optional<HopperProduct> next = single_product(chain, chain, operand_of(chain, chain, 0));
  const auto is_inner = [&](const View& view) { return chain.writer_of(view) != nullptr; };
  if (!found || !next || next->terms[0].window || found->element == DType::f32 || next->element == DType::f32 ||
      next->column_axes != found->column_axes || std::ranges::any_of(chain.extras, is_inner) ||
      found->padded_columns() > widest_tile) {
    return {};
  }
  found->follower = {next->element, next->terms[0].weights, next->columns, next->finish, !link.transient};
  return found;
}

/// wgmma drops the low bits of a TF32 operand; rounding them first halves the error.
void round_to_tf32(std::byte* to, size_t bytes) {
  for (size_t at = 0; at < bytes; at += 4) {
    uint32_t bits = 0;
    std::memcpy(&bits, to + at, 4);
    if ((bits & 0x7fffffff) < 0x7f7ff000) bits = (bits + 0x1000) & ~0x1fffU;
    std::memcpy(to + at, &bits, 4);
  }
}

/// [step][column][row_bytes], as the tensor cores want it in shared memory. It suits tiles of any width: one that
/// passes the last column reads on into the next step, for results that are never stored.
Packing swizzled_weights(const HopperProduct& product, const Term& term) {
  const int64_t row_bytes = product.row_bytes;
  const int64_t padded = product.padded_columns();
  const int64_t depth_bytes = term.taps * product.steps_per_tap(term) * row_bytes;
  const auto bytes = static_cast<size_t>(depth_bytes * padded + widest_tile * row_bytes);
  const auto fill = [=, element = product.element, columns = product.columns, channels = term.channels,
                     padded_channels = product.steps_per_tap(term) * product.step_depth()](const Strided& from,
                                                                                           std::byte* to) {
    const Tensor dense = dense_weights(from, element, channels, padded_channels);
    const std::byte* source = dense.bytes().data.get();
    for (int64_t place = 0; place < padded; ++place) {
      const int64_t column = column_fed_at(place, 8);
      const int64_t swizzle = place * row_bytes / 128 % (row_bytes / 16) * 16;
      for (int64_t start = 0; column < columns && start < depth_bytes; start += row_bytes) {
        std::byte* row = to + start * padded + place * row_bytes;
        for (int64_t at = 0; at < row_bytes; at += 16)
          std::memcpy(row + (at ^ swizzle), source + column * depth_bytes + start + at, 16);
      }
    }
    if (element == DType::f32) round_to_tf32(to, bytes);
  };
  return {term.weights.view, strf("wgmma {} {} {}", name_of(product.element), row_bytes, term.channels), bytes, fill,
          term.weights.pointer};
}

/// In steps of 32, whose depth is in the order in which a lane holds its results.
Packing follower_weights(const HopperProduct& product, const HopperProduct::Follower& follower) {
  const int64_t size = product.next_element_bytes();
  const HopperProduct next{.element = follower.element, .row_bytes = 32 * size, .columns = follower.columns};
  const int64_t depth = product.padded_columns();
  Packing packing = swizzled_weights(next, {.weights = follower.weights, .channels = depth});
  packing.format += " as held";
  packing.fill = [fill = packing.fill, element = follower.element, channels = product.columns, depth, size](
                     const Strided& from, std::byte* to) {
    const Tensor dense = dense_weights(from, element, channels, depth);
    const Tensor ordered(element, {dense.count() / depth, depth});
    auto* places = static_cast<std::byte*>(ordered.strided().data);
    // A lane's 8 results are 2 * size words, and the words of a quad's lanes alternate.
    for (int64_t word = 0; word < dense.count() * size / 4; ++word) {
      const int64_t within = word % (8 * size);
      std::memcpy(places + 4 * word,
                  dense.bytes().data.get() + 4 * (word - within + within % 4 * 2 * size + within / 4), 4);
    }
    fill(ordered.strided(), to);
  };
  return packing;
}

}  // namespace

std::optional<HopperProduct> HopperProduct::of(const Group& group) {
  if (group.operands.empty() || group.earlier.size() > 2) return {};
  const bool follows = !group.earlier.empty() && !std::holds_alternative<Identity>(group.earlier.back().op) &&
                       coincide(group.earlier.back().output, group.operands[0]);
  if (!follows && group.earlier.size() > 1) return {};
  std::optional<HopperProduct> found = follows ? followed_product(group) : product_ending_in(group, group);
  if (!found) return found;
  // Long rows take fewer steps, but the last step of each tap is filled up with zeros.
  const auto padded_bytes = [&](int64_t row_bytes) {
    found->row_bytes = row_bytes;
    return found->steps() * row_bytes;
  };
  const bool shallow = padded_bytes(32) * 4 == padded_bytes(128);
  const bool ragged = padded_bytes(128) * 5 > padded_bytes(64) * 6;
  found->row_bytes = shallow ? 32 : ragged ? 64 : 128;
  return found;
}

int64_t HopperProduct::steps_per_tap(const Term& term) const { return divide_up(term.channels, step_depth()); }

int64_t HopperProduct::steps() const {
  int64_t total = 0;
  for (const Term& term : terms) total += term.taps * steps_per_tap(term);
  return total;
}

int64_t HopperProduct::padded_columns() const { return round_up(columns, 32); }

int64_t HopperProduct::next_columns() const { return follower ? round_up(follower->columns, 32) : 0; }

int64_t HopperProduct::longest_strip() const {
  const std::optional<Window>& window = terms[0].window;
  if (terms.size() > 1 || !window || window->stride[1] != 1 || window->size[1] > 7) return 1;
  return provably_at_most(min(window->before[1], window->after[1]), window->span(1) - 1) ? window->size[1] : 1;
}

Dim HopperProduct::line(const Term& term, int64_t strip) const {
  if (strip == 1 || !term.window) return term.output[3];
  // The padding after one line serves as that before the next.
  return term.input.view.shape[3] + max(term.window->before[1], term.window->after[1]);
}

Dim HopperProduct::rows(int64_t strip) const {
  return strip == 1 ? output_rows : terms[0].output[0] * terms[0].output[2] * line(terms[0], strip);
}

int64_t HopperProduct::fetched_rows(int64_t tile_rows, int64_t strip) const {
  const std::optional<Window>& window = terms[0].window;
  return tile_rows + (strip > 1 && window ? window->span(1) - 1 : 0);
}

bool HopperProduct::has_idle_taps() const {
  const std::optional<Window>& window = terms[0].window;
  return terms.size() == 1 && window && window->size[0] > 1 && provably_at_most(4, window->before[0]);
}

void HopperProduct::write(KernelWriter& out, int64_t tile_rows, int64_t strip) const {
  out.line(strf("using Element = {};", device_type(element)));
  out.constants({{"row_bytes", row_bytes},
                 {"padded_columns", padded_columns()},
                 {"strip", strip},
                 {"tap_rows", (fetched_rows(tile_rows, strip) - tile_rows) / std::max<int64_t>(strip - 1, 1)},
                 {"fetched_rows", fetched_rows(tile_rows, strip)}});
  out.size("rows", rows(strip));
  out.size("columns", columns);
  if (strip > 1) out.guard(rows(strip), INT32_MAX / 2);
  for (size_t i = 0; i < 2; ++i) {
    const Term& term = terms[std::min(i, terms.size() - 1)];
    out.scope(i == 0 ? "First" : "Second", [&] {
      out.constants({{"windowed", term.window && i < terms.size() ? 1 : 0},
                     {"channels", term.channels},
                     {"steps_per_tap", steps_per_tap(term)},
                     {"steps", i < terms.size() ? term.taps / strip * steps_per_tap(term) : 0}});
      out.pointer("weights", term.weights.pointer, element);
      if (!term.window || i >= terms.size()) return;
      out.window(*term.window, term.input, term.output);
      out.size("line", line(term, strip));
    });
  }
  for (const Term& term : terms) {
    const int64_t pixels = fetched_rows(tile_rows, strip);
    Dim overhang;
    if (const std::optional<Window>& window = term.window) {
      overhang = strip > 1 ? max(window->before[1], window->after[1]) - window->before[1]
                           : window->after[1] - (window->span(1) - 1);
    }
    out.tensor_map([term, overhang, pixels, depth = step_depth()](const Arguments& arguments) {
      return term.window ? im2col_map(term.input, *term.window, overhang, pixels, depth, arguments)
                         : tiled_map(term.input, {pixels, depth}, arguments);
    });
  }
  out.line(strf("#define MAPPED {}", prologue ? 1 : 0));
  if (prologue) out.scope("Prologue", [&] { out.epilogue(*prologue, row_axes, column_axes); });
  out.line(strf("#define FOLLOWED {}", follower ? 1 : 0));
  out.constants({{"next_columns", next_columns()},
                 {"next_element_bytes", next_element_bytes()},
                 {"stores_main", !follower || follower->stores_input ? 1 : 0}});
  if (follower) {
    out.constants({{"output_columns", follower->columns}});
    out.pointer("next_weights", follower->weights.pointer, follower->element);
    out.scope("Main", [&] { out.epilogue(finish, row_axes, column_axes); });
  }
  out.epilogue(follower ? follower->finish : finish, row_axes, column_axes);
}

std::vector<Packing> HopperProduct::packings() const {
  std::vector<Packing> all;
  if (follower) all.push_back(follower_weights(*this, *follower));
  for (const Term& term : terms) all.push_back(swizzled_weights(*this, term));
  return all;
}

}  // namespace kiln::cuda
