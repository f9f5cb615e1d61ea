#include "optimize/routine.h"

#include <map>
#include <type_traits>
#include <utility>

namespace kiln {
namespace {

std::vector<int> variables_of(const Instruction& instruction, const std::vector<Stage>& stages) {
  std::vector<int> variables;
  const auto collect = [&]<class T>(const T& each) {
    if constexpr (std::is_same_v<T, RunStage>) {
      for (const Stage::Link& link : stages[each.stage].inputs) variables.push_back(link.variable);
      for (const Stage::Link& link : stages[each.stage].outputs) variables.push_back(link.variable);
    } else if constexpr (std::is_same_v<T, ReadBack>) {
      for (const ReadBack::Reading& reading : each.readings) variables.push_back(reading.variable);
    } else if constexpr (std::is_same_v<T, Append>) {
      variables = each.parts;
      variables.push_back(each.variable);
    } else if constexpr (std::is_same_v<T, Branch> || std::is_same_v<T, Repeat> || std::is_same_v<T, CallPlugin>) {
      variables = each.arguments;
      for (const Handover& result : each.results) variables.push_back(result.variable);
    } else if constexpr (std::is_same_v<T, DrawSeed> || std::is_same_v<T, Receive>) {
      variables = {each.variable};
    }
  };
  std::visit(collect, instruction);
  return variables;
}

}  // namespace

void add_releases(Routine& routine, const std::vector<Stage>& stages) {
  std::vector<Instruction> instructions = std::exchange(routine.instructions, {});
  std::map<int, size_t> free_before;
  for (const int parameter : routine.parameters) free_before[parameter] = 0;
  for (size_t at = 0; at < instructions.size(); ++at) {
    for (const int variable : variables_of(instructions[at], stages)) free_before[variable] = at + 1;
  }
  free_before.erase(-1);
  for (const int result : routine.results) free_before.erase(result);

  std::vector<Release> releases(instructions.size() + 1);
  for (const auto& [variable, at] : free_before) releases[at].variables.push_back(variable);
  for (size_t at = 0; at < releases.size(); ++at) {
    if (!releases[at].variables.empty()) routine.instructions.emplace_back(std::move(releases[at]));
    if (at < instructions.size()) routine.instructions.push_back(std::move(instructions[at]));
  }
}

}  // namespace kiln
