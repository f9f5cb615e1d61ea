#include "import/onnx/baked_sizes.h"

#include <algorithm>

namespace kiln::onnx {
namespace {

const DeclaredAxis* first_axis(const ValueInfo& tensor) {
  return tensor.axes && !tensor.axes->empty() ? &tensor.axes->front() : nullptr;
}

/// Exporters make up names for the sizes that they cannot work out, so only this one shows an intent.
bool has_open_batch(const ValueInfo& tensor) {
  const DeclaredAxis* axis = first_axis(tensor);
  return axis != nullptr && (axis->name.starts_with("batch") || axis->name.starts_with("Batch") || axis->name == "N");
}

Symbols symbols_in(const Shape& shape) {
  Symbols symbols;
  for (const Dim& size : shape) size.collect_symbols(symbols);
  return symbols;
}

}  // namespace

BakedSizes::BakedSizes(const GraphProto& model, const Graph& graph) : open_(graph.symbols()) {
  for (const Value input : graph.inputs()) {
    if (input.rank() > 1 && !input.dim(0).is_constant()) batches_.push_back(input.dim(0));
  }
  const DeclaredAxis* batch = model.inputs.empty() ? nullptr : first_axis(model.inputs[0]);
  if (batch != nullptr && batches_.empty() && std::ranges::any_of(model.declared_outputs, has_open_batch)) {
    fixed_batch_ = batch->size;
  }
}

void BakedSizes::examine(Call& reshape, Value result) const {
  if (open_.empty() && fixed_batch_ == -1) return;
  if (std::string text = warning(reshape[0], result); !text.empty()) reshape.warn(std::move(text));
}

std::string BakedSizes::warning(Value x, Value y) const {
  constexpr std::string_view remedy =
      "export the model again, with that size read from a tensor's shape or given as -1";
  const std::string change = strf("it turns {} into {}", describe(x.shape()), describe(y.shape()));
  const Symbols before = symbols_in(x.shape());
  const Symbols after = symbols_in(y.shape());
  const bool nothing_new = std::ranges::all_of(after, [&](const auto& each) { return before.contains(each.first); });
  for (const auto& [name, bounds] : before) {
    if (nothing_new && open_.contains(name) && !after.contains(name) && product(x.shape()) != 0 &&
        exact_quotient(product(x.shape()), Dim::symbol(name, bounds))) {
      return strf("{}, so the size of \"{}\" is baked in, and a run with any other fails; {}", change, name, remedy);
    }
  }
  if (x.rank() < 2 || y.rank() < 2 || !y.dim(0).is_constant()) return "";
  if (std::ranges::count(batches_, x.dim(0)) > 0 && std::ranges::count(y.shape(), x.dim(0)) == 0) {
    return strf("{}, so a batch size of {} is baked in, and any other \"{}\" mixes the samples; {}", change,
                y.dim(0).text(), x.dim(0).text(), remedy);
  }
  if (x.dim(0) == fixed_batch_ && y.dim(0) == fixed_batch_) {
    return strf(
        "{}, so a batch size of {} is baked in, though the outputs declare it open; open it in the inputs too "
        "when exporting",
        change, fixed_batch_.text());
  }
  return "";
}

}  // namespace kiln::onnx
