// A mean over pixels and two small products as one kernel. See `excite.cuh`.
#include <algorithm>
#include <bit>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/product.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// Whether the product reads all that the link wrote, as one row for each image.
bool reads_rows_of(const Product& product, const Group& link, const Dim& images, int64_t depth) {
  const View& left = product.left.view;
  const auto lies_so = [&](const Ints& axes, const Dim& size, int64_t stride) {
    const std::vector<Extent> extents = merged_axes(left, axes);
    return extents.empty() ? size == 1 : extents.size() == 1 && extents[0].size == size && extents[0].stride == stride;
  };
  return link.transient && product.window == nullptr && product.batches == 1 && product.has_constant_weights() &&
         left.buffer == link.output.buffer && left.offset == link.output.offset &&
         lies_so(product.left.rows, images, depth) && lies_so(product.left.columns, depth, 1);
}

struct Excitation {
  Ints pixel_axes;
  int64_t channel_axis = 0, channels = 0, hidden = 0, columns = 0;
  Product squeeze, excite;

  static std::optional<Excitation> of(const Group& chain) {
    const Group& mean = chain.earlier[0];
    const Group& middle = chain.earlier[1];
    const View& input = mean.operands[0];
    const Ints& reduced = std::get<Reduce>(mean.op).axes;
    const Ints kept = without(axes_between(0, input.rank()), reduced);
    const std::optional<Product> squeeze = Product::of(middle);
    const std::optional<Product> excite = Product::of(chain);
    if (kept.size() != 2 || kept[0] != 0 || !squeeze || !excite || middle.result_dtype() != DType::f32 ||
        chain.result_dtype() != DType::f32)
      return {};
    if (!mean.epilogue.is_identity() || adjacent_run(input, {kept[1]}) != 8 || !input.shape[kept[1]].is_constant())
      return {};
    const int64_t channels = input.shape[kept[1]].value();
    const Dim& images = input.shape[0];
    if (!reads_rows_of(*squeeze, mean, images, channels) ||
        !reads_rows_of(*excite, middle, images, squeeze->columns.value()))
      return {};
    const auto by_column = [&](const View& extra) { return is_column_extra(extra, squeeze->row_axes); };
    const auto is_inner = [&](const View& extra) { return chain.writer_of(extra) != nullptr; };
    const auto by_image = [](const View& output) {
      return output.shape[0] == 1 || output.strides[0] == count_along(output, axes_between(1, output.rank()));
    };
    if (!std::ranges::all_of(middle.extras, by_column) || std::ranges::any_of(chain.extras, is_inner) ||
        !by_image(mean.output) || middle.output.shape[0] != images || !by_image(middle.output) ||
        middle.output.dtype == DType::f64) {
      return {};
    }
    return Excitation{in_memory_order(input, reduced), kept[1],  channels, squeeze->columns.value(),
                      excite->columns.value(),         *squeeze, *excite};
  }
};

struct ExciteSpread {
  int64_t threads, slices, shares;

  int64_t slice_vectors(const Excitation& problem) const { return divide_up(problem.channels / 8, slices); }
  int64_t across(const Excitation& problem) const {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(slice_vectors(problem))));
  }
  int64_t own_columns(const Excitation& problem) const { return divide_up(problem.columns, slices * shares); }
  /// How many threads share each of `rows` dot products.
  int64_t team(int64_t rows, int64_t vectors) const {
    int64_t members = 32;
    while (members > 1 && (members * rows > threads || members >= 2 * vectors)) members /= 2;
    return members;
  }
  int64_t squeeze_team(const Excitation& problem) const { return team(problem.hidden, slice_vectors(problem)); }
  int64_t excite_team(const Excitation& problem) const {
    return team(own_columns(problem), divide_up(problem.hidden, 8));
  }
};

std::vector<Proposal> propose_excite(const Site& site) {
  const std::optional<Excitation> found = Excitation::of(site.group);
  if (!found) return {};
  const Excitation& problem = *found;
  const View& input = site.group.earlier[0].operands[0];
  const int64_t length = site(count_along(input, problem.pixel_axes));
  std::vector<Proposal> proposals;
  for (const int64_t threads : {256, 512, 1024}) {
    for (int64_t split = 1; split <= (site.chip.sm >= 90 ? 8 : 1); split *= 2) {
      // A slice is at least a line of the cache wide.
      int64_t slices = split;
      while (slices > 1 && problem.channels < 64 * slices) slices /= 2;
      const ExciteSpread spread{threads, slices, split / slices};
      const int64_t turns = divide_up(spread.slice_vectors(problem), spread.squeeze_team(problem)) +
                            divide_up(divide_up(problem.hidden, 8), spread.excite_team(problem));
      const int64_t registers = 44 + turns * 2 * static_cast<int64_t>(size_of(site.group.operands[1].dtype));
      if (std::max({spread.across(problem), spread.own_columns(problem), round_up(problem.hidden, 8)}) > threads ||
          registers > std::min<int64_t>(200, 65536 / threads) || split * problem.hidden > 2048) {
        continue;
      }
      const int64_t blocks = site(input.shape[0]) * split;
      const double loads = real(divide_up(length, threads / spread.across(problem) * spread.shares));
      const double sharing = real(divide_up(blocks, site.chip.multiprocessors));
      const double streaming = sharing * real(length * spread.slice_vectors(problem) * 16 / spread.shares) / 45;
      const double waves =
          real(divide_up(blocks, site.chip.multiprocessors * std::max<int64_t>(1, 65536 / threads / (registers + 24))));
      const double cycles = waves * (600 + 90 * loads + 30 * real(turns) + real(threads) / 4 + (split > 1 ? 500 : 0));
      proposals.push_back(
          {{{"threads", threads}, {"slices", spread.slices}, {"shares", spread.shares}},
           Site::launch_seconds +
               std::max({cycles / Site::clock, (streaming + 1200) / Site::clock, site.memory_seconds()}) +
               0.1 * cycles / Site::clock});
    }
  }
  return likeliest(std::move(proposals), 5, 1.5);
}

Recipe write_excite(const Group& chain, const Chip& /*chip*/, const Settings& settings) {
  const std::optional<Excitation> found = Excitation::of(chain);
  if (!found) fail_internal("excite was chosen for a chain that it does not suit");
  const Excitation& problem = *found;
  const ExciteSpread spread{settings["threads"], settings["slices"], settings["shares"]};
  const Operand input = operand_of(chain, chain.earlier[0], 0);
  KernelWriter out(chain, KernelWriter::Scope::guarded);
  out.constants({{"slices", spread.slices},
                 {"shares", spread.shares},
                 {"across", spread.across(problem)},
                 {"channels", problem.channels},
                 {"hidden", problem.hidden},
                 {"columns", problem.columns}});
  out.size("length", count_along(input.view, problem.pixel_axes));
  out.offset("reduced_offset", input.view, problem.pixel_axes);
  out.matrix("In", {input.view, input.pointer, {0}, {problem.channel_axis}});
  std::vector<Packing> packings;
  const auto write_weights = [&](const Group& link, const Product& product, int64_t team) {
    const Operand weights = operand_of(chain, link, 1);
    packings.push_back(product.packed_by_rows(weights.view.dtype, round_up(product.depth.value(), 8)));
    packings.back().pointer = weights.pointer;
    out.line(strf("using Weight = {};", device_type(weights.view.dtype)));
    out.constants({{"team", team}});
    out.pointer("weights", weights.pointer, weights.view.dtype);
  };
  out.scope("Squeeze", [&] {
    write_weights(chain.earlier[1], problem.squeeze, spread.squeeze_team(problem));
    out.epilogue(Finish::of(chain, chain.earlier[1]), problem.squeeze.row_axes, problem.squeeze.column_axes);
  });
  out.scope("Excite", [&] { write_weights(chain, problem.excite, spread.excite_team(problem)); });
  out.epilogue(problem.excite.row_axes, problem.excite.column_axes);
  Recipe recipe = out.finish("excite", input.view.shape[0] * spread.slices * spread.shares, spread.threads);
  recipe.cluster = spread.slices * spread.shares;
  recipe.packings = std::move(packings);
  return recipe;
}

}  // namespace

const Family excite_family{"excite", propose_excite, write_excite, [](std::span<const Group> groups) {
                             const auto* reduce = std::get_if<Reduce>(&groups[0].op);
                             return groups.size() == 3 && reduce != nullptr && reduce->kind == Reduce::Kind::mean &&
                                    groups[0].result_dtype() == DType::f32;
                           }};

}  // namespace kiln::cuda
