#include "optimize/lowering/assembly.h"

#include <utility>

#include "graph/symbols.h"

namespace kiln::lowering {

int Assembly::add_variable(const Type& type, const Storage& storage, int output) {
  schedule.variables.push_back({type, storage, output});
  return static_cast<int>(schedule.variables.size()) - 1;
}

RunStage Assembly::add_stage(const Graph& graph, const std::vector<int>& inputs, const std::vector<int>& outputs,
                             const std::vector<bool>& settled) {
  PortStorage border;
  for (const int input : inputs) border.inputs.push_back(schedule.variables[input].storage);
  for (size_t i = 0; i < outputs.size(); ++i) {
    border.outputs.push_back(settled[i] ? std::optional(schedule.variables[outputs[i]].storage) : std::nullopt);
  }
  Schedule piece = lower(graph, options_, border);

  Stage stage{schedule.groups.size(), schedule.groups.size() + piece.groups.size(), schedule.buffers.size(),
              schedule.buffers.size() + piece.buffers.size()};
  std::vector<int> numbers;
  for (const Buffer& buffer : piece.buffers) {
    int& number = numbers.emplace_back(static_cast<int>(stage.first_buffer + numbers.size()));
    if (buffer.role != Buffer::Role::constant) continue;
    const Blob& bytes = buffer.constant.bytes();
    number = constants_.try_emplace({bytes.data.get(), bytes.size, buffer.constant.dtype(), buffer.dtype}, number)
                 .first->second;
  }
  for (Group& group : piece.groups) {
    for (View& view : group.operands) view.buffer = numbers[view.buffer];
    for (View& view : group.extras) view.buffer = numbers[view.buffer];
    for (View& view : group.more_outputs) view.buffer = numbers[view.buffer];
    group.output.buffer = numbers[group.output.buffer];
  }
  const auto append = []<class T>(std::vector<T>& all, std::vector<T>& more) {
    if (all.empty()) all.swap(more);  // A large graph's groups are then never held twice.
    for (T& each : more) all.push_back(std::move(each));
  };
  append(schedule.buffers, piece.buffers);
  append(schedule.groups, piece.groups);

  for (size_t i = 0; i < inputs.size(); ++i) stage.inputs.push_back({numbers[piece.inputs[i].buffer], inputs[i]});
  for (size_t i = 0; i < outputs.size(); ++i) {
    stage.outputs.push_back({numbers[piece.outputs[i].buffer], outputs[i]});
    schedule.variables[outputs[i]].storage = *border.outputs[i];
  }
  Symbols symbols;
  for (const Node& node : graph.nodes()) symbols.merge(symbols_used_by(node));
  for (const auto& symbol : symbols) {
    // Only a node that nothing needs can use any other.
    if (visible.contains(symbol.first)) stage.symbols.push_back(symbol.first);
  }
  schedule.stages.push_back(std::move(stage));
  return {schedule.stages.size() - 1};
}

}  // namespace kiln::lowering
