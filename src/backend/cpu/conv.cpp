// Conv and ConvTranspose as implicit matrix products: a row for each output pixel, a column for each filter.
#include <algorithm>
#include <bit>
#include <memory>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/stem.h"
#include "backend/cpu/taps.h"

namespace kiln::cpu {
namespace {

/// The outputs of a ConvTranspose whose positions, padding included, leave these remainders by the stride. Each phase
/// is an ordinary convolution with some of the taps. A Conv is a single phase.
struct Phase {
  Ints remainders;
  std::vector<Ints> taps;
  Panels panels;
  int64_t start = 0;  ///< In the packed weights.
};

class Convolution {
 public:
  Convolution(const Op& op, const Ints& weights_shape) : transposed_(std::holds_alternative<ConvTranspose>(op)) {
    window_ = transposed_ ? std::get<ConvTranspose>(op).window : std::get<Conv>(op).window;
    groups_ = transposed_ ? std::get<ConvTranspose>(op).groups : std::get<Conv>(op).groups;
    channels_ = transposed_ ? weights_shape[0] / groups_ : weights_shape[1];
    filters_ = transposed_ ? weights_shape[1] : weights_shape[0] / groups_;
  }

  int64_t filters() const { return filters_; }
  int64_t floats() const { return floats_; }

  void lay_out(const Simd& simd, Factors factors, int64_t vectors) {
    const Ints period = transposed_ ? window_.stride : Ints(window_.rank(), 1);
    for (const Ints& remainders : tap_positions(period)) {
      Phase phase{.remainders = remainders, .taps = tap_positions(window_.size), .start = floats_};
      for (int axis = 0; axis < window_.rank(); ++axis) {
        std::erase_if(phase.taps, [&](const Ints& tap) {
          return tap[axis] * window_.dilation[axis] % period[axis] != remainders[axis];
        });
      }
      phase.panels = Panels::of(simd, factors, vectors, std::ssize(phase.taps), channels_, filters_);
      floats_ += groups_ * phase.panels.floats();
      phases_.push_back(phase);
    }
  }

  double cycles(const Simd& simd, int64_t pixels) const {
    double total = 0;
    for (const Phase& phase : phases_)
      total += product_cycles(simd, phase.panels, divide_up(pixels, std::ssize(phases_)));
    return total * static_cast<double>(groups_);
  }

  void pack(const Strided& weights, float* to, Passes& passes) const {
    const Patch filters{weights.data, weights.dtype, weights.strides[1], weights.strides[0]};
    for (const Phase& phase : phases_) {
      RightSides sides{transposed_ ? filters.transposed() : filters, {}, {}};
      for (int64_t group = 0; group < groups_; ++group) {
        sides.matrix_offsets.push_back(group * weights.shape[0] / groups_ * weights.strides[0]);
      }
      for (const Ints& tap : phase.taps) sides.tap_offsets.push_back(tap_offset(weights, tap));
      add_packing(sides, phase.panels, to + phase.start, passes);
    }
  }

  bool may_be_stem() const {
    return !transposed_ && groups_ == 1 && channels_ < 8 && window_.rank() == 2 && window_.stride[1] <= 2;
  }
  const Panels& panels() const { return phases_[0].panels; }

  void plan(const Problem& problem, const float* packed, Passes& passes) const {
    const Strided& x = problem.operands[0];
    if (transposed_) {
      const Strided input = floats_along(x, 1, passes);
      for (const Phase& phase : phases_) add_phase(problem, input, phase, packed + phase.start, passes);
    } else if (!is_byte(x.dtype) && groups_ == 1 && channels_ < 8 && window_.size.back() > 1 &&
               window_.dilation.back() == 1) {
      add_thin(problem, packed, passes);
    } else {
      add_taps(words_along(x, 1, groups_, panels(), passes), window_.stride, Taps::shifts_of(window_, problem.sizes),
               phases_[0].panels, packed, problem.destination, passes);
    }
  }

 private:
  void add_taps(const Strided& input, const Ints& steps, const std::vector<Ints>& shifts, const Panels& panels,
                const float* packed, const Destination& destination, Passes& passes) const {
    const Ints& shape = destination.out.shape;
    const bool lifted = panels.factors.lifted;
    const auto taps = std::make_shared<Taps>(input, Ints(shape.begin() + 2, shape.end()), steps, shifts, panels.depth,
                                             std::bit_cast<float>(lifted ? 0x80808080U : 0U));
    const auto locate = [taps, channels = panels.depth](int64_t group, int64_t first, int64_t rows,
                                                        const float** table) {
      taps->fill(first, rows, group * channels, table, rows);
    };
    add_product({.panels = panels,
                 .right = packed,
                 .matrices = groups_,
                 .rows = element_count(shape) / shape[1],
                 .side_by_side = true,
                 .locate = locate,
                 .zeros = lifted ? nullptr : taps->outside(),
                 .row_step = steps.back() * input.strides.back()},
                FusedEpilogue(passes.simd(), destination, pixel_axes(shape), 1, panels.factors.words), passes);
  }

  /// With few channels a tap is too short to be worth a pointer. In a dense copy with padded lines, all the taps along
  /// a line are one.
  void add_thin(const Problem& problem, const float* packed, Passes& passes) const {
    const Strided& x = problem.operands[0];
    const int64_t before = window_.before.back().evaluate(problem.sizes);
    const int64_t after = window_.after.back().evaluate(problem.sizes);
    Ints shape = x.shape;
    shape.back() += before + after;
    Ints order = pixel_axes(shape);
    order.push_back(1);
    const Strided padded = passes.scratch(DType::f32, shape, order);

    const Walk lines({x, padded}, {order.begin(), order.end() - 2});
    const Simd* simd = &passes.simd();
    const int64_t channels = channels_;
    passes.add_ranges(lines.count(), shape.back() * channels, [=](int64_t first, int64_t end, Workspace&) {
      for (int64_t line = first; line < end; ++line) {
        float* to = std::fill_n(static_cast<float*>(padded.data) + lines.offset(1, line), before * channels, 0.F);
        const Patch from = Patch{x.data, x.dtype, x.strides.back(), x.strides[1]}.moved(lines.offset(0, line));
        copy_patch(*simd, from, {to, DType::f32, channels}, x.shape.back(), channels);
        std::fill_n(to + x.shape.back() * channels, after * channels, 0.F);
      }
    });

    Window joined = window_;
    joined.size.back() = 1;
    joined.before.back() = 0;
    Panels panels = phases_[0].panels;
    panels.taps /= window_.size.back();
    panels.depth *= window_.size.back();
    add_taps(padded, joined.stride, Taps::shifts_of(joined, problem.sizes), panels, packed, problem.destination,
             passes);
  }

  void add_phase(const Problem& problem, const Strided& input, const Phase& phase, const float* packed,
                 Passes& passes) const {
    Destination destination = problem.destination;
    std::vector<Ints> shifts = phase.taps;
    for (int axis = 0; axis < window_.rank(); ++axis) {
      const int64_t stride = window_.stride[axis];
      const int64_t before = window_.before[axis].evaluate(problem.sizes);
      const int64_t first = ((phase.remainders[axis] - before) % stride + stride) % stride;
      if (first >= destination.out.shape[axis + 2]) return;
      const auto thin_out = [&](Strided& view) {
        view.data = advance(view.data, view.dtype, first * view.strides[axis + 2]);
        view.shape[axis + 2] = divide_up(view.shape[axis + 2] - first, stride);
        view.strides[axis + 2] *= stride;
      };
      thin_out(destination.out);
      std::ranges::for_each(destination.extras, thin_out);
      for (Ints& shift : shifts) shift[axis] = (first + before - shift[axis] * window_.dilation[axis]) / stride;
    }
    add_taps(input, Ints(window_.rank(), 1), shifts, phase.panels, packed, destination, passes);
  }

  bool transposed_;
  Window window_;
  int64_t groups_, channels_, filters_;  ///< Channels and filters of one group.
  std::vector<Phase> phases_;
  int64_t floats_ = 0;
};

}  // namespace

void plan_conv(const Problem& problem, Passes& passes) {
  const Simd& simd = passes.simd();
  Convolution convolution(problem.op, problem.operands[1].shape);
  const Factors factors{is_byte(problem.operands[0].dtype) ? Words::pairs : Words::floats};
  convolution.lay_out(simd, factors, panel_vectors(simd, convolution.filters(), factors.words)[0]);
  float* packed = passes.scratch_floats(convolution.floats());
  convolution.pack(problem.operands[1], packed, passes);
  convolution.plan(problem, packed, passes);
}

void offer_conv(const Group& group, Machine& machine, Offers& offers) {
  if (!std::holds_alternative<Conv>(group.op) && !std::holds_alternative<ConvTranspose>(group.op)) return;
  const View& weights = group.operands[1];
  if (!multiplies_words(group) || !weights.constant || product(weights.shape) == 0) return;
  const Simd& simd = machine.simd;
  const Factors factors = Factors::of(simd, group.operands[0].dtype);
  const Convolution unpacked(group.op, evaluate(weights.shape));
  const auto offer = [&](int64_t vectors, bool stem) {
    Convolution convolution = unpacked;
    convolution.lay_out(simd, factors, vectors);
    const int64_t width = vectors * simd.lanes;
    const auto cycles = [convolution, stem, &group, &simd](const Bindings& sizes) {
      const Shape& shape = group.output.shape;
      const int64_t pixels = product(shape).evaluate(sizes) / shape[1].evaluate(sizes);
      return convolution.cycles(simd, pixels) * (stem ? 0.8 : 1);
    };
    const auto load = [=, &group, &machine](Weights& store) -> Planner {
      const Factors exact = Factors::of(machine.simd, group.operands[0].dtype, store.host(group.operands[1]), 1);
      Convolution loaded = unpacked;
      loaded.lay_out(machine.simd, exact, vectors);
      const auto pack = [&](const Strided& from, float* to, Passes& passes) { loaded.pack(from, to, passes); };
      const float* packed =
          pack_constant(machine, store, group.operands[1], strf("{} {} {}", width, exact.lifted, describe(group.op)),
                        loaded.floats(), pack);
      return [=](const Problem& problem, Passes& passes) {
        if (!stem || !try_stem(problem, loaded.panels(), packed, passes)) loaded.plan(problem, packed, passes);
      };
    };
    offers.push_back({.name = stem ? "stem" : strf("conv_{}x{}", simd.tile_rows[vectors], width),
                      .cycles = cycles,
                      .load = load,
                      .packs_operand_1 = true});
  };
  for (const int64_t vectors : panel_vectors(simd, unpacked.filters(), factors.words)) offer(vectors, false);
  if (unpacked.may_be_stem() && factors.words == Words::floats) offer(unpacked.filters() > simd.lanes ? 2 : 1, true);
}

}  // namespace kiln::cpu
