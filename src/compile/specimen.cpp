#include "compile/specimen.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compile/synthetic.h"

namespace kiln {
namespace {

constexpr int64_t guard_elements = 256;

/// Moves the view to a buffer that just holds it, at an offset no better aligned than it was. Returns that buffer's
/// element count.
int64_t isolate(View& view, int buffer, const Bindings& sizes, int64_t guard) {
  int64_t least = 0;
  int64_t greatest = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach =
        std::max<int64_t>(view.shape[axis].evaluate(sizes) - 1, 0) * view.strides[axis].evaluate(sizes);
    (reach < 0 ? least : greatest) += reach;
  }
  const int64_t skew = offset_alignment(view) % 16 / static_cast<int64_t>(size_of(view.dtype));
  view.buffer = buffer;
  view.offset = guard + (15 - least) / 16 * 16 + skew;
  return view.offset.value() + greatest + 1 + guard;
}

std::string general_kernel(const Target& target, const Group& group, const Bindings& sizes) {
  const std::vector<Candidate> candidates = target.candidates(group, {sizes, false});
  ensure(!candidates.empty(), "a group has no kernel");
  return candidates.back().name;
}

/// The magnitude of what earlier links write is known only once they have run, so it comes in as one more extra.
void scale_bounds(Group& bounding, int buffer) {
  bounding.extras.push_back({buffer, DType::f32, bounding.output.shape, Shape(bounding.output.shape.size(), 0)});
  Expr& expr = bounding.epilogue;
  const int bound = static_cast<int>(expr.steps().size()) - 1;
  expr = expr.rooted_at(expr.apply(Fn::mul, bound, expr.input(static_cast<int>(bounding.extras.size()), DType::f32)));
}

}  // namespace

Specimen::Specimen(const Group& original, Bindings sizes, double growth, const Target& target)
    : group_(original), sizes_(std::move(sizes)) {
  isolate_views();
  counts_.push_back(1);
  for (Group& group : group_.links()) {
    Link link{std::move(group)};
    for (size_t i = 0; i < link.group.input_count(); ++i) {
      link.fed = link.fed || group_.writer_of(link.group.input(i)) != nullptr;
    }
    link.general = general_kernel(target, link.group, sizes_);
    ErrorModel error = error_model(link.group, sizes_, growth);
    for (size_t i = 0; link.fed && i < links_.size(); ++i) error += inherited_error(links_[i].group);
    link.bounding = bounding_group(link.group, error);
    if (link.bounding && link.fed) scale_bounds(*link.bounding, static_cast<int>(counts_.size()) - 1);
    if (link.bounding) link.bounding_general = general_kernel(target, *link.bounding, sizes_);
    links_.push_back(std::move(link));
  }
}

void Specimen::isolate_views() {
  std::map<int, std::pair<int, int64_t>> moves;  // The new buffer of what a link writes, and how far it has moved.
  const auto isolate_link = [&](Group& link) {
    for (std::vector<View>* views : {&link.operands, &link.extras}) {
      for (View& view : *views) {
        if (const auto move = moves.find(view.buffer); move != moves.end()) {
          view.buffer = move->second.first;
          view.offset += move->second.second;
        } else {
          counts_.push_back(isolate(view, static_cast<int>(counts_.size()), sizes_, 0));
        }
      }
    }
    const View before = link.output;
    counts_.push_back(isolate(link.output, static_cast<int>(counts_.size()), sizes_, guard_elements));
    if (&link == &group_) return;
    moves[before.buffer] = {link.output.buffer, link.output.offset.value() - before.offset.evaluate(sizes_)};
  };
  std::ranges::for_each(group_.earlier, isolate_link);
  isolate_link(group_);
}

double Specimen::activation_bytes() const {
  double total = 0;
  for (const Link& link : links_) {
    for (const View* view : link.group.views()) {
      const size_t size = std::max(size_of(view->dtype), view == &link.group.output ? sizeof(float) : 0);
      if (!view->constant) total += static_cast<double>(counts_[view->buffer]) * static_cast<double>(size);
    }
  }
  return total;
}

std::vector<KernelChoice> Specimen::judges() const {
  std::vector<KernelChoice> judges;
  for (const Link& link : links_) {
    judges.push_back({&link.group, link.general});
    if (link.bounding && !link.group.transient) judges.push_back({&*link.bounding, link.bounding_general});
  }
  return judges;
}

}  // namespace kiln
