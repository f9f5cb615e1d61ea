// The host's part of a run: it follows a schedule's routines.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/plugins.h"
#include "runtime/stage_runner.h"

namespace kiln::runtime {

class Interpreter {
 public:
  /// Gives the memory for one of the model's outputs, once its size is known.
  using PlaceOutput = std::function<std::byte*(size_t output, size_t bytes)>;

  Interpreter(const LoadedPlan& plan, Queue& queue, PlaceOutput place_output);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// It waits for the queue only where it must read a number back.
  void run(const Bindings& input_sizes, const std::vector<std::byte*>& inputs, Profiler* profiler = nullptr);
  void observe(Observer observer) { stages_.observer = std::move(observer); }
  /// Of every symbol, as the last run left them.
  const Bindings& sizes() const { return sizes_; }
  /// The arena and its live peak. With control, they are the most that any run has needed so far.
  MemoryUse memory(const Bindings& input_sizes) const;

 private:
  /// What a variable holds.
  struct Content {
    Memory memory;
    Ints shape;
  };
  /// Tensors end to end.
  struct Pile {
    Memory memory;
    size_t bytes = 0;
    Ints each;  ///< The shape of all, if they are a loop's stacked values.
  };

  void follow(const Routine& routine);
  void run_in_slices(const std::vector<std::byte*>& inputs, int64_t slice);
  void expect_within_limit(size_t arena) const;
  void perform(const RunStage& instruction);
  void perform(const DrawSeed& instruction);
  void perform(const TestChecks& instruction);
  void perform(const Receive& instruction);
  void perform(const ReadBack& instruction);
  void perform(const Append& instruction);
  void perform(const Branch& instruction);
  void perform(const Repeat& instruction);
  void perform(const CallPlugin& instruction);
  void perform(const Release& instruction);

  void hold(int variable, Memory memory);
  void bind(const Dim& symbol, int64_t size);
  void count(Memory& counter, int64_t iteration);
  size_t bytes_in(int variable) const;
  /// If the pile must move, it gets room for `expected` such tensors at least.
  void push(Pile& pile, int variable, int64_t expected = 1);
  void stack(Pile& pile, int variable, int64_t iteration, int64_t expected, const Origin& origin);

  const LoadedPlan& plan_;
  const StagedSchedule& schedule_;
  Queue& queue_;
  PlaceOutput place_output_;
  Bindings sizes_;
  BlockPool pool_;
  StageRunner stages_;
  PluginCaller plugins_;
  std::vector<Content> contents_;  ///< Of each variable.
  std::vector<std::byte*> ports_;
  Ints numbers_;  ///< Where read-backs land.
  Profiler* profiler_ = nullptr;
  uint64_t seeds_drawn_ = 0;
  size_t live_peak_ = 0;
  /// Under a memory limit: the last input sizes that were found to fit, and their slice.
  std::optional<std::pair<Bindings, int64_t>> fitted_;
};

}  // namespace kiln::runtime
