// Scatter, Sort, Suppress, Accumulate, RoiAlign and BitCast. Open sizes go across the edges of every tile and piece.
#include "core/text.h"
#include "kernels/case.h"

namespace kiln::testing {
namespace {

using enum DType;
using enum Values::Kind;

Dim open_size(const char* name) { return Dim::symbol(name, {0, INT32_MAX}); }

std::vector<Bindings> each_of(const char* name, const Ints& sizes) {
  std::vector<Bindings> all;
  for (const int64_t size : sizes) all.push_back({{name, size}});
  return all;
}

/// Some lie outside [0, rows), on either side.
Array indices(Shape shape, int64_t rows) {
  return Array(std::move(shape)).of(i64).between(-2, static_cast<double>(rows + 1));
}

void add_scatters(Cases& table) {
  using Kind = Scatter::Kind;
  const auto add = [&](const std::string& name, Kind kind, const Array& data, const Array& rows,
                       const Array& updates) -> Case& {
    return table.emplace_back("scatter_" + name, Scatter{kind}, std::vector{data, rows, updates});
  };
  const Dim k = open_size("k");
  for (const auto& [name, kind] : {std::pair{"replace", Kind::replace},
                                   {"add", Kind::add},
                                   {"mul", Kind::mul},
                                   {"max", Kind::max},
                                   {"min", Kind::min}}) {
    const auto values = kind >= Kind::max ? spoilt : uniform;
    for (const int64_t width : {3, 36}) {
      add(strf("{}_{}_wide", name, width), kind, Array{50, width}.holding(values, -1, 1), indices({170}, 50),
          Array{170, width}.holding(values, -1, 1));
    }
    for (const DType dtype : {boolean, i8, i64, u64, f64}) {
      const auto extremes = dtype == f64 ? uniform : edges;
      add(strf("{}_{}", name, name_of(dtype)), kind, Array{20, 2}.of(dtype).holding(extremes), indices({45}, 20),
          Array{45, 2}.of(dtype).holding(extremes));
    }
    if (kind > Kind::add) continue;
    add(strf("{}_open", name), kind, Array{700, 1}, indices({k}, 700), Array{k, 1})
        .at(each_of("k", {1024, 70001, 4097, 2048, 1025, 1, 0}));
    add(strf("{}_strided", name), kind, Array{33, 20}.transposed(), indices({40}, 33).stepping(0, -2),
        Array{40, 20}.inside(1, 1, 2))
        .then(Fn::add, Array{})
        .into(Array{}.inside(1, 3, 1));
    add(strf("{}_long_rows", name), kind, Array{9, 12544}, indices({7}, 9), Array{7, 12544});
  }
  add("add_into_one_row", Kind::add, Array{1, 2}.of(i32), indices({5000}, 1), Array{5000, 2}.of(i32).between(-99, 99));
  add("add_bf16", Kind::add, Array{9, 4}.of(bf16), indices({30}, 9), Array{30, 4}.of(bf16)).into(Array{}.of(bf16));
  add("of_mixed_storage", Kind::replace, Array{9, 4}.of(f32), indices({5}, 9), Array{5, 4}.of(f16));
}

void add_sorts(Cases& table) {
  const auto add = [&](const std::string& name, const Array& x, const Dim& count, bool descending) -> Case& {
    return table.emplace_back("sort_" + name, Sort{count, descending}, std::vector{x});
  };
  const Dim n = open_size("n");
  const Ints lengths{1024, 9001, 4097, 2048, 1025, 513, 33, 3, 2, 1};
  add("with_ties", Array{3, n}.holding(whole, -40, 40), n, false).at(each_of("n", lengths));
  add("top_with_ties", Array{2, n}.holding(whole, -40, 40), min(n, 70), true).at(each_of("n", lengths));
  add("top_of_many", Array{182400}, 1000, true);
  add("top_past_a_tile", Array{7000}.holding(spoilt), n, true).at(each_of("n", {1025, 6999, 2048, 1}));
  add("short_rows", Array{7, 111, 5}.holding(whole, -2, 2), 2, true).then(Fn::add, Array{}.of(i64)).cast(i32);
  add("strided", Array{4, 3, 77}.ordered({2, 0, 1}).stepping(2, -1), 9, false).into(Array{}.ordered({2, 1, 0}));
  for (const DType dtype : {boolean, i8, u16, i32, u32, i64, u64, f16, bf16, f32, f64}) {
    const Array x = Array{1100}.of(dtype).holding(edges, 0, 100);
    add(strf("{}", name_of(dtype)), x, 1100, false);
    if (size_of(dtype) > 2) add(strf("descending_{}", name_of(dtype)), x, 900, true);
  }
}

void add_suppressions(Cases& table) {
  const auto add = [&](const std::string& name, const Array& corners, const Array& order, double threshold,
                       double limit) -> Case& {
    return table.emplace_back("suppress_" + name, Suppress{},
                              std::vector{corners, order, Array{}.of(f32).between(threshold, threshold),
                                          Array{}.of(i64).between(limit, limit)});
  };
  const auto strewn = [](const Dim& images, const Dim& count, double range) {
    return Array{images, count, 4}.of(f32).holding(boxes, 0, range);
  };
  const Dim k = open_size("k");
  const std::vector<Bindings> counts = each_of("k", {1024, 3100, 1025, 33, 32, 1});
  add("crowded", strewn(2, 3000, 200), indices({2, 2, k}, 3000), 0.25, 1e9).at(counts);
  add("up_to_a_limit", strewn(1, 4000, 900), indices({1, 1, k}, 4000), 0.5, 1111).at(counts);
  // Few sizes, so that many ratios are exactly the threshold.
  add("on_the_threshold", strewn(1, 500, 16), indices({1, 3, 400}, 500), 0.5, 1e9);
  add("nothing", strewn(1, 40, 16), indices({1, 1, 70}, 40), 1, 1e9);
  add("any_overlap", strewn(3, 90, 100), indices({3, 50, 20}, 90), 0, 4).cast(i64);
  add("with_no_room", strewn(1, 9, 16), indices({1, 1, 9}, 9), 0.5, -1);
  add("malformed", Array{1, 900, 4}.holding(spoilt), indices({1, 1, 900}, 900), 0.1, 1e9);
  add("strided", strewn(2, 60, 30).transposed(), indices({2, 3, 50}, 60).ordered({2, 1, 0}), 0.3, 20)
      .into(Array{}.inside(2, 1, 2));
  add("of_no_boxes", strewn(1, k, 16), indices({1, 1, 5}, 2), 0.5, 9).at(each_of("k", {2, 0}));
}

void add_accumulations(Cases& table) {
  using Kind = Accumulate::Kind;
  const auto add = [&](const std::string& name, Kind kind, const Array& x, int64_t axis) -> Case& {
    return table.emplace_back("accumulate_" + name, Accumulate{kind, axis}, std::vector{x});
  };
  const Dim n = open_size("n");
  add("counts", Kind::sum, Array{n}.of(i64).between(0, 1), 0)
      .then(Fn::mul, Array{}.of(i64))
      .at(each_of("n", {2048, 600001, 131072, 2049, 257, 256, 1}));
  add("long_rows", Kind::sum, Array{3, n}, 1).at(each_of("n", {4097, 140001, 31}));
  add("millions", Kind::sum, Array{2200003}.of(f32), 0);
  add("columns", Kind::sum, Array{2, 9000, 19}.holding(uniform), 1);
  add("many_columns", Kind::sum, Array{40, 4100}.holding(spoilt), 0).bias();
  add("short_rows", Kind::sum, Array{5, 333, 3}.inside(1, 1, 1), 2);
  add("backwards", Kind::sum, Array{7, 300}.stepping(1, -1), 1).into(Array{}.stepping(1, -1));
  add("product", Kind::product, Array{5, 700}.between(0.9, 1.1), 1);
  add("product_f64", Kind::product, Array{40, 3}.of(f64).between(-2, 2), 0);
  add("log_sum_exp", Kind::log_sum_exp, Array{3, 4500}.holding(masked, -300, 300), 1);
  add("log_sum_exp_spoilt", Kind::log_sum_exp, Array{90, 40}.holding(spoilt), 1);
  add("log_sum_exp_f64", Kind::log_sum_exp, Array{9, 5}.of(f64), 0);
  for (const DType dtype : {i8, u32, i64, u64}) {
    add(strf("sum_{}", name_of(dtype)), Kind::sum, Array{2, 2500}.of(dtype).holding(edges, 0, 100), 1);
    add(strf("product_{}", name_of(dtype)), Kind::product, Array{2, 40}.of(dtype).between(1, 99), 1);
  }
}

void add_regions(Cases& table) {
  const auto add = [&](const std::string& name, const RoiAlign& op, const Array& x, const Array& corners) -> Case& {
    const Array images = Array{corners.shape[0]}.of(i64).between(-0.6, 1.6);  // A few name no image.
    return table.emplace_back("roi_align_" + name, op, std::vector{x, corners, images});
  };
  // Whole corners and cells of a power of two put samples exactly on the borders.
  const auto over_borders = [](const Dim& count) { return Array{count, 4}.of(f32).holding(whole, -6, 22); };
  const auto inside = [](const Dim& count) { return Array{count, 4}.of(f32).holding(boxes, 0, 16); };
  const Array image = Array{2, 24, 21, 23}.channels_last();
  const Dim r = open_size("r");
  add("detector", {7, 7, 2}, Array{2, 256, 21, 23}.channels_last(), inside(r)).at(each_of("r", {9, 1}));
  add("into_planes", {14, 9, 2}, image, inside(5)).relu().into(Array{});
  add("over_borders", {2, 4, 2}, Array{2, 5, 13, 11}.channels_last(), over_borders(60));
  add("max_over_borders", {4, 2, 1, true}, Array{2, 8, 13, 11}.channels_last(), over_borders(60));
  add("adaptive", {3, 2, 0}, image, Array{20, 4}.of(f32).holding(whole, 0, 20));
  add("adaptive_max", {1, 1, 0, true}, image.holding(spoilt), Array{20, 4}.of(f32).holding(whole, -6, 26));
  add("huge_boxes", {1, 2, 0}, Array{2, 3, 5, 4}, Array{30, 4}.of(f32).holding(whole, -3000, 3000))
      .into(Array{}.of(f32));
  add("planar", {3, 3, 3}, Array{2, 3, 21, 23}.inside(3, 1, 1), inside(6).transposed());
  add("f64", {3, 2, 0}, Array{2, 3, 21, 23}.of(f64), inside(6).of(f64));
  add("of_no_pixels", {2, 2, 2}, Array{2, 3, r, 4}, over_borders(9)).at(each_of("r", {1, 0}));
}

void add_bit_casts(Cases& table) {
  const auto add = [&](const Array& x, DType to) -> Case& {
    return table.emplace_back(strf("bit_cast_{}_to_{}", name_of(*x.dtype), name_of(to)), BitCast{to}, std::vector{x});
  };
  const Array x{7, 48};
  add(x.of(f32).holding(edges), i32);
  add(x.of(f32).transposed(), u32).then(Fn::bit_xor, Array{}.of(u32));
  add(x.of(i32).between(1e9, 1.1e9), f32).relu();
  add(x.of(f16).holding(edges), i16);
  add(x.of(u16).between(0, 30000), f16);
  add(x.of(f16), bf16).cast(f32);
  add(x.of(f64).holding(edges), u64);
  add(x.of(i64).between(4e18, 5e18), f64);
  add(x.of(i8).holding(edges), u8).cast(i32);
}

}  // namespace

void add_order_cases(Cases& table) {
  add_scatters(table);
  add_sorts(table);
  add_suppressions(table);
  add_accumulations(table);
  add_regions(table);
  add_bit_casts(table);
}

}  // namespace kiln::testing
