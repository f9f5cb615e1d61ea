// Depthwise convolution and pooling: windows that keep the channels apart.
#include <algorithm>
#include <limits>

#include "backend/cpu/kernels.h"
#include "backend/cpu/taps.h"

namespace kiln::cpu {
namespace {

/// Output lines in pieces that stay in the first-level cache, each with the table that `Simd::Slide` reads.
class Pieces {
 public:
  /// The kernel itself steps over `width` taps of the last axis, with the window's stride. With a width of 1 the table
  /// lists every tap.
  Pieces(const Problem& problem, const Window& window, int64_t width, float outside, Passes& passes)
      : channels_(problem.operands[0].shape[1]),
        length_(problem.destination.out.shape.back()),
        lines_(element_count(problem.destination.out.shape) / channels_ / length_),
        piece_(even_piece(length_, 4096 / channels_, Simd::window_block)),
        stride_(width == 1 ? 1 : window.stride.back()),
        width_(width),
        taps_(make_taps(problem, window, outside, passes)) {}

  /// Calls `visit(line, pixel, workspace)` with all of the line set but its weights and its output.
  template <class Visit>
  void add_to(Passes& passes, const Visit& visit) const {
    const int64_t pieces = divide_up(length_, piece_);
    passes.add_ranges(lines_ * pieces, 2 * piece_ * channels_,
                      [=, *this](int64_t first, int64_t end, Workspace& workspace) {
                        const int64_t entries = reach(piece_);
                        auto* table = workspace.get<const float*>(Workspace::Use::table, taps_.count() * entries);
                        auto* spare = workspace.get<float>(Workspace::Use::results, piece_ * channels_);
                        for (int64_t piece = first; piece < end; ++piece) {
                          const int64_t x = piece % pieces * piece_;
                          taps_.fill(piece / pieces * table_length() + x * stride_, entries, 0, table, entries);
                          WindowLine line{table,     entries, taps_.count(), std::min(piece_, length_ - x),
                                          channels_, nullptr, spare,         channels_};
                          visit(line, piece / pieces * length_ + x, workspace);
                        }
                      });
  }

 private:
  int64_t reach(int64_t pixels) const { return (pixels - 1) * stride_ + width_; }
  int64_t table_length() const { return reach(round_up(length_, piece_)); }

  Taps make_taps(const Problem& problem, Window window, float outside, Passes& passes) const {
    const Ints& shape = problem.destination.out.shape;
    Ints outputs(shape.begin() + 2, shape.end());
    outputs.back() = table_length();
    if (width_ > 1) window.size.back() = window.stride.back() = 1;
    return {floats_along(problem.operands[0], 1, passes), outputs,   window.stride,
            Taps::shifts_of(window, problem.sizes),       channels_, outside};
  }

  int64_t channels_, length_, lines_, piece_, stride_, width_;
  Taps taps_;
};

void aim(WindowLine& line, const Patch& target) {
  line.out = static_cast<float*>(target.data);
  line.out_stride = target.row_stride;
}

void plan_depthwise(const Problem& problem, Simd::Depthwise kernel, const float* weights, Passes& passes) {
  const FusedEpilogue epilogue(passes.simd(), problem.destination, pixel_axes(problem.destination.out.shape), 1);
  const Pieces pieces(problem, std::get<Conv>(problem.op).window, kernel.width, 0, passes);
  pieces.add_to(passes, [=](WindowLine& line, int64_t pixel, Workspace& workspace) {
    const Patch target = epilogue.target(pixel, 0, {line.out, DType::f32, line.out_stride});
    aim(line, target);
    line.weights = weights;
    line.finish = epilogue.finish_at(pixel, 0);
    kernel.run(line);
    epilogue.complete(target, pixel, line.pixels, 0, line.channels, workspace);
  });
}

/// [vector of channels][tap][lanes]
void pack_depthwise(const Strided& from, float* to, Passes& passes) {
  const Simd* simd = &passes.simd();
  const std::vector<Ints> taps = tap_positions({from.shape.begin() + 2, from.shape.end()});
  passes.add(1, [=](int64_t /*task*/, Workspace& /*workspace*/) {
    float* next = to;
    for (int64_t channel = 0; channel < from.shape[0]; channel += simd->lanes) {
      const Patch filters = Patch{from.data, from.dtype, 0, from.strides[0]}.at(0, channel);
      for (const Ints& tap : taps) {
        copy_patch(*simd, filters.moved(tap_offset(from, tap)), {next}, 1,
                   std::min(simd->lanes, from.shape[0] - channel));
        next += simd->lanes;
      }
    }
  });
}

}  // namespace

void plan_pool(const Problem& problem, Passes& passes) {
  const auto& op = std::get<Pool>(problem.op);
  const Simd* simd = &passes.simd();
  const bool max = op.kind == Pool::Kind::max;
  const Epilogue epilogue(*simd, problem.destination, pixel_axes(problem.destination.out.shape), {1});
  const PoolDivisors divisors(problem);
  const Pieces pieces(problem, op.window, 1, max ? -std::numeric_limits<float>::infinity() : 0, passes);
  pieces.add_to(passes, [=](WindowLine& line, int64_t pixel, Workspace& workspace) {
    (max ? simd->window_max : simd->window_sum)(line);
    for (int64_t i = 0; !max && i < line.pixels; ++i) {
      float* sums = line.out + i * line.out_stride;
      const float share = 1 / static_cast<float>(divisors.at(pixel + i));
      simd->blend(&sums, &share, 1, sums, line.channels);
    }
    epilogue.write({line.out, DType::f32, line.out_stride}, pixel, line.pixels, 0, line.channels, workspace);
  });
}

void offer_depthwise(const Group& group, Machine& machine, Offers& offers) {
  const auto* op = std::get_if<Conv>(&group.op);
  if (op == nullptr || (group.result_dtype() != DType::f32 && !group.has_float_sized_sums())) return;
  const View& weights = group.operands[1];
  if (!weights.constant || weights.shape[0] != op->groups || weights.shape[1] != 1 || op->groups == 1) return;

  const Window& window = op->window;
  Simd::Depthwise kernel = machine.simd.depthwise[0];
  for (const Simd::Depthwise& other : machine.simd.depthwise) {
    if (other.width == window.size.back() && other.stride == window.stride.back() && window.dilation.back() == 1) {
      kernel = other;
    }
  }
  const int64_t floats = round_up(op->groups, machine.simd.lanes) * element_count(window.size);
  const auto load = [&machine, &weights, kernel, floats](Weights& store) -> Planner {
    const float* packed = pack_constant(machine, store, weights, "depthwise", floats, pack_depthwise);
    return [=](const Problem& problem, Passes& passes) { plan_depthwise(problem, kernel, packed, passes); };
  };
  const auto lanes = static_cast<double>(machine.simd.lanes);
  offers.push_back({.name = "depthwise",
                    .cycles = [&group, lanes](const Bindings& sizes) { return group.flops(sizes) / (2 * lanes); },
                    .load = load,
                    .packs_operand_1 = true});
}

}  // namespace kiln::cpu
