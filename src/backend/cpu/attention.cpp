// A task packs one head's keys and values, and takes a few queries at a time from scores to results in the cache.
#include <algorithm>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

using Use = Workspace::Use;

class FusedAttention {
 public:
  FusedAttention(const Problem& problem, const Passes& passes)
      : simd_(&passes.simd()),
        operands_(problem.operands),
        scale_(static_cast<float>(std::get<Attention>(problem.op).scale)),
        keys_(panels_for(operands_[1].shape[3], operands_[1].shape[2])),
        values_(panels_for(operands_[2].shape[2], operands_[2].shape[3])),
        epilogue_(*simd_, problem.destination, {0, 1, 2}, {3}) {
    const Ints& shape = operands_[0].shape;
    heads_ = shape[0] * shape[1];
    // Tasks that share a head each pack it, so they are only as many as balance needs.
    const int64_t wanted = passes.threads() == 1 ? 1 : divide_up(4 * passes.threads(), heads_);
    parts_ = std::min(wanted, divide_up(shape[2], most_queries));
  }

  int64_t tasks() const { return heads_ * parts_; }

  void operator()(int64_t task, Workspace& workspace) const {
    const int64_t head = task / parts_;
    auto* keys = workspace.get<float>(Use::right, keys_.floats() + values_.floats());
    float* values = keys + keys_.floats();
    pack(keys_, head_of(1, head).transposed(), keys, workspace);
    pack(values_, head_of(2, head), values, workspace);

    const int64_t length = operands_[0].shape[2];
    const int64_t first = length * (task % parts_) / parts_;
    const int64_t end = length * (task % parts_ + 1) / parts_;
    const int64_t height = even_piece(end - first, most_queries);
    const int64_t score_pitch = odd_pitch(keys_.columns);
    auto* queries = workspace.get<float>(Use::left, height * odd_pitch(keys_.depth));
    auto* scores = workspace.get<float>(Use::sums, (height + 1) * score_pitch);
    auto* results = workspace.get<float>(Use::results, height * odd_pitch(values_.columns));
    for (int64_t row = first; row < end; row += height) {
      const int64_t rows = std::min(height, end - row);
      copy_patch(*simd_, head_of(0, head).at(row, 0), {queries, DType::f32, odd_pitch(keys_.depth)}, rows, keys_.depth);
      multiply(queries, rows, keys_, keys, scores);
      std::array<float, most_queries> shares;
      for (int64_t i = 0; i < rows; ++i) {
        float* line = scores + i * score_pitch;
        const float* bias = bias_of(head, row + i, scores + height * score_pitch);
        shares[i] = keys_.columns == 0 ? 0 : 1 / simd_->exponentiate(line, scale_, bias, line, keys_.columns);
      }
      multiply(scores, rows, values_, values, results);
      for (int64_t i = 0; i < rows; ++i) {
        float* line = results + i * odd_pitch(values_.columns);
        simd_->blend(&line, &shares[i], 1, line, values_.columns);
      }
      epilogue_.write({results, DType::f32, odd_pitch(values_.columns)}, head * length + row, rows, 0, values_.columns,
                      workspace);
    }
  }

 private:
  static constexpr int64_t most_queries = 24;

  Panels panels_for(int64_t depth, int64_t columns) const {
    Panels best;
    for (const int64_t vectors : panel_vectors(*simd_, columns)) {
      const Panels panels{simd_->lanes, vectors * simd_->lanes, 1, depth, columns};
      if (best.width == 0 ||
          product_cycles(*simd_, panels, most_queries) < product_cycles(*simd_, best, most_queries)) {
        best = panels;
      }
    }
    return best;
  }

  Patch head_of(size_t operand, int64_t head) const {
    const Strided& view = operands_[operand];
    const int64_t heads = operands_[0].shape[1];
    return Patch{view.data, view.dtype, view.strides[2], view.strides[3]}.moved(head / heads * view.strides[0] +
                                                                                head % heads * view.strides[1]);
  }

  const float* bias_of(int64_t head, int64_t row, float* spare) const {
    if (operands_.size() < 4) return nullptr;
    const Patch bias = head_of(3, head).at(row, 0);
    if (bias.dtype == DType::f32 && bias.column_stride == 1) return static_cast<const float*>(bias.data);
    copy_patch(*simd_, bias, {spare}, 1, keys_.columns);
    return spare;
  }

  void pack(const Panels& panels, const Patch& from, float* to, Workspace& workspace) const {
    constexpr std::array<int64_t, 1> one_tap{0};
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      pack_panel(*simd_, panels, panel, from, one_tap, to + panels.start_of(panel), workspace);
    }
  }

  void multiply(const float* left, int64_t rows, const Panels& panels, const float* right, float* out) const {
    std::array<const float*, most_queries> table;
    for (int64_t i = 0; i < rows; ++i) table[i] = left + i * odd_pitch(panels.depth);
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      PanelProduct product{.left = table.data(),
                           .depth = panels.depth,
                           .panel = right + panels.start_of(panel),
                           .columns = panels.columns_of(panel),
                           .out = out + panel * panels.width,
                           .out_stride = odd_pitch(panels.columns)};
      Sweep(*simd_, rows, product.columns)(product);
    }
  }

  const Simd* simd_;
  std::vector<Strided> operands_;
  float scale_;
  Panels keys_, values_;
  Epilogue epilogue_;
  int64_t heads_ = 0, parts_ = 0;
};

/// Doubles, as the definition reads.
void add_in_steps(const Problem& problem, Passes& passes) {
  const std::vector<Strided>& in = problem.operands;
  const Ints& keys = in[1].shape;
  const Ints shape{keys[0], keys[1], in[0].shape[2], keys[2]};
  const Op product = MatMul{};
  const Strided weights = passes.scratch(DType::f64, shape);
  if (keys[2] > 0) {
    Destination scores = store_in(passes.scratch(DType::f64, shape));
    Expr& expr = scores.expr;
    const int scaled = expr.apply(Fn::mul, 0, expr.real(std::get<Attention>(problem.op).scale, DType::f64));
    if (in.size() > 3) {
      expr.apply(Fn::add, scaled, expr.input(1, DType::f64));
      scores.extras = {in[3]};
    }
    const Strided turned = rearranged(in[1], {0, 1, 3, 2}, {keys[0], keys[1], keys[3], keys[2]});
    plan_matmul({product, {in[0], turned}, scores, problem.sizes}, passes);
    add_softmax({.axis = 3}, scores.out, store_in(weights), passes);
  }
  plan_matmul({product, {weights, in[2]}, problem.destination, problem.sizes}, passes);
}

}  // namespace

void plan_attention(const Problem& problem, Passes& passes) {
  if (problem.operands[0].dtype == DType::f64) return add_in_steps(problem, passes);
  FusedAttention attention(problem, passes);
  const int64_t tasks = attention.tasks();
  passes.add(tasks, std::move(attention));
}

}  // namespace kiln::cpu
