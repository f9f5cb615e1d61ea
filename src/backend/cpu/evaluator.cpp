#include "backend/cpu/evaluator.h"

#include <algorithm>

#include "backend/cpu/scalar.h"

namespace kiln::cpu {
namespace {

constexpr int64_t block_elements = 1024;
constexpr int64_t block_columns = 512;
/// Room for the widest lanes, and an offset that keeps the registers out of each other's cache sets.
constexpr int64_t register_size = block_elements + 40;

bool wraps(DType dtype) { return is_integer(dtype) && lane_type(dtype) != dtype; }
bool is_transposed(const Patch& patch) { return patch.column_stride != 0 && patch.column_stride != 1; }

}  // namespace

struct Evaluator::Block {
  int64_t rows, columns;
  double* spare;
};

Evaluator::Evaluator(const Simd& simd, const Expr& expr) : simd_(&simd), copies_(expr.is_identity()) {
  const std::vector<Expr::Step>& steps = expr.steps();
  std::vector<size_t> last_use(steps.size(), 0);
  std::vector<bool> is_computed_with(steps.size());
  for (size_t at = 0; at < steps.size(); ++at) {
    for (int i = 0; i < arity(steps[at].fn); ++i) {
      last_use[steps[at].args[i]] = at;
      if (steps[at].fn != Fn::cast) is_computed_with[steps[at].args[i]] = true;
    }
  }
  std::vector<size_t> busy_until;  // For each register.
  for (size_t at = 0; at < steps.size(); ++at) {
    Expr::Step step = steps[at];
    Instruction instruction{.step = step, .operands = arity(step.fn), .lane = lane_type(step.dtype)};
    // An integer that only passes between casts need not be widened.
    if ((step.fn == Fn::input || step.fn == Fn::cast) && is_integer(step.dtype) && !is_computed_with[at]) {
      instruction.lane = step.dtype;
    }
    if (step.fn == Fn::constant) {
      instruction.place = std::ssize(constants_);
      constants_.resize(constants_.size() + block_columns);
      const Patch value = is_floating(step.dtype)
                              ? Patch{&step.real, DType::f64, 0, 0}
                              : Patch{&step.integer, step.dtype == DType::u64 ? DType::u64 : DType::i64, 0, 0};
      copy_patch(simd, value, {&constants_[instruction.place], lane_type(step.dtype)}, 1, block_columns);
    } else {
      instruction.place = std::ranges::find_if(busy_until, [&](size_t use) { return use < at; }) - busy_until.begin();
      busy_until.resize(std::max<size_t>(busy_until.size(), instruction.place + 1));
      busy_until[instruction.place] = last_use[at];
    }
    if (instruction.operands > 0) {
      instruction.operand_dtype = steps[step.args[instruction.operands - 1]].dtype;
      if (lane_type(instruction.operand_dtype) == DType::f32)
        instruction.vector = simd.map[static_cast<size_t>(step.fn)];
    }
    instructions_.push_back(instruction);
  }
  registers_ = std::ssize(busy_until);
}

void Evaluator::narrow(Patch from, DType dtype, Patch to, const Block& block) const {
  if (to.dtype == dtype) return copy_patch(*simd_, from, to, block.rows, block.columns);
  const Patch stored{block.spare, dtype, block.columns};
  copy_patch(*simd_, from, stored, block.rows, block.columns);
  copy_patch(*simd_, stored, to, block.rows, block.columns);
}

Patch Evaluator::load(const Instruction& instruction, Patch input, Patch place, const Block& block) const {
  const DType dtype = instruction.step.dtype;
  if (wraps(dtype) && input.dtype != dtype) {
    narrow(input, dtype, place, block);
  } else if (input.dtype == place.dtype && (input.column_stride == 1 || block.columns == 1)) {
    return input;
  } else {
    if (input.row_stride == 0) place.row_stride = 0;
    copy_patch(*simd_, input, place, input.row_stride == 0 ? 1 : block.rows, block.columns);
  }
  return place;
}

void Evaluator::compute(const Instruction& instruction, const Patch* values, Patch place, const Block& block) const {
  const Expr::Step& step = instruction.step;
  if (instruction.vector != nullptr) {
    std::array<Rows, 3> in;
    for (int i = 0; i < instruction.operands; ++i) {
      in[i] = {static_cast<const float*>(values[step.args[i]].data), values[step.args[i]].row_stride};
    }
    instruction.vector(in.data(), static_cast<float*>(place.data), place.row_stride, block.rows, block.columns);
  } else if (step.fn == Fn::cast) {
    narrow(values[step.args[0]], step.dtype, place, block);
  } else {
    for (int64_t row = 0; row < block.rows; ++row) {
      std::array<const void*, 3> in{};
      for (int i = 0; i < instruction.operands; ++i) in[i] = values[step.args[i]].at(row, 0).data;
      apply_scalar(step.fn, instruction.operand_dtype, in, place.at(row, 0).data, block.columns);
    }
    if (wraps(step.dtype)) narrow(place, step.dtype, place, block);
  }
}

bool Evaluator::run_whole(std::span<const Patch> inputs, const Patch& out, int64_t rows, int64_t columns) const {
  const auto plain = [](const Patch& patch) { return patch.dtype == DType::f32 && patch.column_stride == 1; };
  const Instruction& last = instructions_.back();
  if (last.vector == nullptr || !plain(out)) return false;
  std::array<Rows, 3> in;
  for (int i = 0; i < last.operands; ++i) {
    const Expr::Step& operand = instructions_[last.step.args[i]].step;
    if (operand.fn != Fn::input || !plain(inputs[operand.integer])) return false;
    in[i] = {static_cast<const float*>(inputs[operand.integer].data), inputs[operand.integer].row_stride};
  }
  last.vector(in.data(), static_cast<float*>(out.data), out.row_stride, rows, columns);
  return true;
}

void Evaluator::run(std::span<const Patch> inputs, Patch out, int64_t rows, int64_t columns,
                    Workspace& workspace) const {
  if (copies_) return copy_patch(*simd_, inputs[0], out, rows, columns);
  if (columns >= 4 && run_whole(inputs, out, rows, columns)) return;
  const bool turns = columns < 4 && rows > columns;  // Vectors would be nearly empty.
  const auto turned = [turns](const Patch& patch) { return turns ? patch.transposed() : patch; };
  if (turns) std::swap(rows, columns);
  out = turned(out);

  // A transposing copy needs enough rows for a square of vectors.
  bool transposes = is_transposed(out);
  for (const Patch& input : inputs) transposes = transposes || is_transposed(turned(input));
  const int64_t widest = transposes ? block_elements / std::clamp<int64_t>(rows, 2, 16) : block_columns;
  const int64_t width = columns <= widest ? columns : even_piece(columns, widest / 16 * 16, 16);
  const int64_t pitch = width < 16 ? width : std::min(round_up(width, 16), block_elements);
  int64_t height = divide(block_elements, pitch);
  if (height > 16) height = height / 16 * 16;

  const auto value_room = static_cast<int64_t>(instructions_.size() * sizeof(Patch) / sizeof(double));
  auto* memory = workspace.get<double>(Workspace::Use::registers, (registers_ + 1) * register_size + value_room);
  double* spare = memory + registers_ * register_size;
  auto* values = reinterpret_cast<Patch*>(spare + register_size);

  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const Block block{std::min(height, rows - row), std::min(width, columns - column), spare};
      const Patch target = out.at(row, column);
      const Instruction& last = instructions_.back();
      const bool direct =
          out.dtype == last.lane && (last.vector != nullptr ? out.column_stride == 1 : last.step.fn == Fn::cast);
      Patch* value = values;
      for (const Instruction& instruction : instructions_) {
        const DType lane = instruction.lane;
        if (instruction.step.fn == Fn::constant) {
          *value++ = {const_cast<double*>(&constants_[instruction.place]), lane, 0};
          continue;
        }
        Patch place{memory + instruction.place * register_size, lane, pitch};
        if (direct && &instruction == &last) place = target;
        if (instruction.step.fn == Fn::input) {
          place = load(instruction, turned(inputs[instruction.step.integer]).at(row, column), place, block);
        } else {
          compute(instruction, values, place, block);
        }
        *value++ = place;
      }
      if (!direct) copy_patch(*simd_, value[-1], target, block.rows, block.columns);
    }
  }
}

}  // namespace kiln::cpu
