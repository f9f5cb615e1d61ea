#include "core/text.h"
#include "optimize/lower.h"

namespace kiln {

std::string describe(const Schedule& schedule) {
  const auto view_text = [&](const View& view) {
    const bool constant = schedule.buffers[view.buffer].role == Buffer::Role::constant;
    return strf("{}{}{} {}{}*{}", constant ? "c" : "b", view.buffer, view.offset == 0 ? "" : "+" + view.offset.text(),
                name_of(view.dtype), describe(view.shape), describe(view.strides));
  };
  std::string text;
  for (const Port& port : schedule.inputs) {
    text += strf("input \"{}\" {} = b{}\n", port.name, port.type.text(), port.buffer);
  }
  for (const Group& group : schedule.groups) {
    text += strf("{} = {}({})", view_text(group.output), is_copy(group) ? "copy" : describe(group.op),
                 join(group.operands, ", ", view_text));
    if (!group.epilogue.is_identity()) text += strf(" then {}", group.epilogue.text());
    if (!group.extras.empty()) text += strf(" with {}", join(group.extras, ", ", view_text));
    text += group.origin.empty() ? "\n" : strf("  # {}\n", describe(group.origin));
  }
  for (const Port& port : schedule.outputs) {
    text += strf("output \"{}\" {} = b{}\n", port.name, port.type.text(), port.buffer);
  }
  return text;
}

}  // namespace kiln
