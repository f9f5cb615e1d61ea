#include "backend/cpu/candidates.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

constexpr std::string_view general_name = "general";

void plan_general(const Problem& problem, Passes& passes) {
  const Op& op = problem.op;
  if (std::holds_alternative<Iota>(op)) return plan_iota(problem, passes);
  const Strided& x = problem.operands[0];
  if (std::holds_alternative<Identity>(op)) return add_map(x, problem.destination, passes);
  if (std::holds_alternative<Gather>(op)) return plan_gather(problem, passes);
  if (std::holds_alternative<BitCast>(op)) return plan_bit_cast(problem, passes);
  if (std::holds_alternative<Scatter>(op)) return plan_scatter(problem, passes);
  if (std::holds_alternative<Sort>(op)) return plan_sort(problem, passes);
  if (std::holds_alternative<Suppress>(op)) return plan_suppress(problem, passes);
  if (std::holds_alternative<Accumulate>(op)) return plan_accumulate(problem, passes);
  if (std::holds_alternative<RoiAlign>(op)) return plan_roi_align(problem, passes);
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    return add_reduce(*reduce, Expr::identity(x.dtype), {x}, problem.destination, passes);
  }
  if (const auto* softmax = std::get_if<Softmax>(&op)) return add_softmax(*softmax, x, problem.destination, passes);
  if (std::holds_alternative<Norm>(op)) return plan_norm(problem, passes);
  if (std::holds_alternative<MatMul>(op)) return plan_matmul(problem, passes);
  if (std::holds_alternative<Attention>(op)) return plan_attention(problem, passes);
  if (std::holds_alternative<Resize>(op)) return plan_resize(problem, passes);
  const bool pools = std::holds_alternative<Pool>(op);
  ensure(pools || std::holds_alternative<Conv>(op) || std::holds_alternative<ConvTranspose>(op),
         "a group of an operator that has no kernel");
  if (computed_as(x.dtype) != DType::f32 && !is_byte(x.dtype)) return plan_wide_window(problem, passes);
  pools ? plan_pool(problem, passes) : plan_conv(problem, passes);
}

Offers offers_for(Machine& machine, const Group& group) {
  Offers offers;
  offer_row_normalization(group, offers);
  offer_matmul(group, machine, offers);
  offer_depthwise(group, machine, offers);
  if (offers.empty()) offer_conv(group, machine, offers);
  offer_winograd(group, machine, offers);
  return offers;
}

class PlannedKernel : public Kernel {
 public:
  PlannedKernel(Machine& machine, const Group& group, Planner planner, bool packs_operand_1)
      : machine_(machine), group_(group), planner_(std::move(planner)), packs_operand_1_(packs_operand_1) {}

  bool packs(size_t input) const override { return packs_operand_1_ && input == 1; }

  /// Plans with made-up addresses, to see what that takes.
  size_t scratch_bytes(const Bindings& sizes) const override {
    static std::byte nowhere;
    const auto placed = [&](const View& view) {
      return Strided{&nowhere, view.dtype, evaluate(view.shape, sizes), evaluate(view.strides, sizes)};
    };
    Arguments arguments{.output = placed(group_.output), .scratch = &nowhere, .sizes = sizes};
    for (size_t i = 0; i < group_.input_count(); ++i) arguments.inputs.push_back(placed(group_.input(i)));
    return plan(arguments)->scratch_bytes();
  }

  std::unique_ptr<Launch> bind(const Arguments& arguments) const override { return plan(arguments); }

 private:
  std::unique_ptr<Passes> plan(const Arguments& arguments) const {
    auto passes = std::make_unique<Passes>(machine_, arguments.scratch);
    if (element_count(arguments.output.shape) == 0) return passes;
    const auto extras = arguments.inputs.begin() + std::ssize(group_.operands);
    planner_({group_.op,
              {arguments.inputs.begin(), extras},
              {group_.epilogue, {extras, arguments.inputs.end()}, arguments.output},
              arguments.sizes},
             *passes);
    return passes;
  }

  Machine& machine_;
  const Group& group_;
  Planner planner_;
  bool packs_operand_1_;
};

}  // namespace

std::vector<Candidate> list_candidates(Machine& machine, const Group& group, const Bindings& sizes) {
  constexpr double cycles_per_second = 2.5e9;
  std::vector<Candidate> candidates;
  const Offers offers = offers_for(machine, group);
  double best = INFINITY;
  for (const Offer& offer : offers) best = std::min(best, offer.cycles(sizes));
  for (const Offer& offer : offers) {
    // A trial finds the weights in the last-level cache, but in a whole network they come from memory.
    const double fetching = static_cast<double>(offer.grown_bytes) / memory_bytes_per_cycle;
    if (offer.grown_bytes > 4 * machine.cache_bytes && fetching > best) continue;
    candidates.push_back({offer.name, offer.cycles(sizes) / cycles_per_second, offer.error_growth,
                          static_cast<size_t>(offer.grown_bytes), static_cast<size_t>(offer.scratch_bytes(sizes))});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::seconds);
  // The general kernel packs its weights on every run, so it is far behind any other.
  candidates.push_back({std::string(general_name), candidates.empty() ? 0 : 4 * candidates.back().seconds});
  return candidates;
}

std::unique_ptr<Kernel> load_kernel(Machine& machine, const KernelChoice& choice, Weights& weights) {
  const Group& group = *choice.group;
  if (choice.name == general_name) return std::make_unique<PlannedKernel>(machine, group, plan_general, false);
  for (const Offer& offer : offers_for(machine, group)) {
    if (offer.name != choice.name) continue;
    return std::make_unique<PlannedKernel>(machine, group, offer.load(weights), offer.packs_operand_1);
  }
  return nullptr;
}

}  // namespace kiln::cpu
