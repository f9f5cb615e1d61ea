// Follows the routines with shapes alone, through both sides of each branch and once through each loop.
#include "runtime/usual_sizes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "graph/plugin_use.h"
#include "graph/symbols.h"
#include "runtime/budget.h"

namespace kiln::runtime {
namespace {

/// Keeps our own arithmetic from overflowing.
constexpr int64_t greatest_guess = INT32_MAX;
constexpr int64_t guess_distance = 64;
/// Of a loop that may end early.
constexpr int64_t most_guessed_iterations = 8;

class Rehearsal {
 public:
  Rehearsal(const StagedSchedule& schedule, Bindings sizes)
      : schedule_(schedule),
        sizes_(std::move(sizes)),
        shapes_(schedule.variables.size()),
        all_(schedule.stages.size()) {}

  std::vector<UsualSizes> run() && {
    for (const int parameter : schedule_.main.parameters) settle_shape(parameter);
    follow(schedule_.main);
    return std::move(all_);
  }

 private:
  int64_t guess(const Dim& dim) const {
    try {
      return std::clamp(dim.evaluate(sizes_), -greatest_guess, greatest_guess);
    } catch (const Failure&) {
      return 1;  // An overflow, or a division by 0.
    }
  }

  void settle_shape(int variable) {
    shapes_[variable].clear();
    for (const Dim& size : schedule_.variables[variable].type.shape) shapes_[variable].push_back(guess(size));
  }

  /// To `wanted`, or else to a size nearby that passes the checks which this symbol completes.
  void bind(const Dim& symbol, int64_t wanted) {
    const std::string name = *symbol.symbol_name();
    const Interval bounds = symbol.bounds();
    int64_t& size = sizes_[name] = wanted = std::clamp(wanted, bounds.least, bounds.greatest);
    std::vector<const Check*> due;
    Ints moves{0};
    for (const Check* check : checks_[name]) {
      if (!is_decided(*check, sizes_)) continue;
      due.push_back(check);
      const int64_t slack = guess(check->right) - guess(check->left);
      moves.insert(moves.end(), {slack, -slack});
    }
    for (int64_t move = 1; move <= guess_distance; ++move) moves.insert(moves.end(), {move, -move});
    for (const int64_t move : moves) {
      size = std::clamp(std::clamp(wanted, -greatest_guess, greatest_guess) + move, bounds.least, bounds.greatest);
      if (std::ranges::all_of(due, [&](const Check* check) { return is_met(*check, sizes_); })) return;
    }
    size = wanted;
  }

  void follow(const Routine& routine) {
    for (const Instruction& instruction : routine.instructions) {
      const auto* test = std::get_if<TestChecks>(&instruction);
      if (test == nullptr) continue;
      for (const Check& check : test->holder->checks) {
        for (const auto& symbol : symbols_used_by(check)) checks_[symbol.first].push_back(&check);
      }
    }
    const std::set<std::string> outside = doubtful_;
    for (const Instruction& instruction : routine.instructions) {
      std::visit([this](const auto& each) { perform(each); }, instruction);
    }
    doubtful_ = outside;
  }

  const Routine& call(size_t number, const std::vector<int>& arguments) {
    const Routine& body = schedule_.bodies[number];
    const size_t skipped = body.parameters.size() - arguments.size();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i] >= 0) shapes_[body.parameters[i + skipped]] = shapes_[arguments[i]];
    }
    follow(body);
    return body;
  }

  void perform(const RunStage& instruction) {
    const Stage& stage = schedule_.stages[instruction.stage];
    UsualSizes& usual = all_[instruction.stage];
    for (const std::string& symbol : stage.symbols) {
      usual.sizes[symbol] = sizes_.at(symbol);
      if (doubtful_.contains(symbol)) usual.doubtful.insert(symbol);
    }
    for (const Stage::Link& output : stage.outputs) settle_shape(output.variable);
  }

  void perform(const TestChecks& instruction) {
    for (const Check& check : instruction.holder->checks) {
      if (is_met(check, sizes_)) continue;
      for (const auto& symbol : symbols_used_by(check)) doubtful_.insert(symbol.first);
    }
  }

  void perform(const Receive& instruction) {
    const Shape& declared = schedule_.variables[instruction.variable].type.shape;
    // What starts out empty seldom stays so.
    for (const int64_t axis : instruction.measured) {
      bind(declared[axis], std::max<int64_t>(shapes_[instruction.variable][axis], 1));
    }
    settle_shape(instruction.variable);
  }

  void perform(const ReadBack& instruction) {
    for (const ReadBack::Reading& reading : instruction.readings) {
      for (size_t i = 0; i < reading.symbols.size(); ++i) bind(reading.symbols[i], guess(reading.usual[i]));
    }
  }

  void perform(const Branch& instruction) {
    const Routine& then = call(instruction.then, instruction.arguments);
    const Routine& otherwise = call(instruction.otherwise, instruction.arguments);
    for (const auto& [index, variable] : instruction.results) {
      const Ints& first = shapes_[then.results[index]];
      shapes_[variable] = std::ranges::count(first, 0) == 0 ? first : shapes_[otherwise.results[index]];
    }
  }

  void perform(const Repeat& instruction) {
    const Routine& body = call(instruction.body, instruction.arguments);
    const int64_t limit = guess(instruction.limit);
    for (const auto& [index, variable] : instruction.results) {
      Ints& shape = shapes_[variable] = shapes_[body.results[index]];
      if (index < instruction.carried) continue;
      shape.insert(shape.begin(), body.condition == 1 ? limit : std::min(limit, most_guessed_iterations));
    }
  }

  void perform(const CallPlugin& instruction) {
    const PluginUse& use = *schedule_.plugin_calls[instruction.call].use;
    std::vector<Ints> outputs;
    auto usual = use.usual.begin();
    for (const Type& type : use.outputs) {
      Ints& shape = outputs.emplace_back();
      for (const Dim& size : type.shape) shape.push_back(guess(size == PluginUse::from_data ? *usual++ : size));
    }
    for (const auto& [index, variable] : instruction.results) shapes_[variable] = outputs[index];
  }

  void perform(const Append& instruction) { settle_shape(instruction.variable); }
  static void perform(const DrawSeed& /*instruction*/) {}
  static void perform(const Release& /*instruction*/) {}

  const StagedSchedule& schedule_;
  Bindings sizes_;
  std::vector<Ints> shapes_;                                 ///< Of each variable.
  std::map<std::string, std::vector<const Check*>> checks_;  ///< Those on each symbol.
  std::set<std::string> doubtful_;
  std::vector<UsualSizes> all_;
};

}  // namespace

std::vector<UsualSizes> usual_sizes(const StagedSchedule& schedule, const Bindings& input_sizes) {
  Bindings sizes = input_sizes;
  if (const auto& slicing = schedule.slicing)
    sizes[slicing->symbol] = even_slice(slicing->batch.evaluate(sizes), slicing->most);
  return Rehearsal(schedule, sizes).run();
}

}  // namespace kiln::runtime
