#include "compile/economy.h"

#include <algorithm>
#include <optional>
#include <queue>
#include <vector>

#include "runtime/budget.h"
#include "runtime/usual_sizes.h"

namespace kiln {
namespace {

/// A role's move to a leaner kernel.
struct Saving {
  double seconds_per_byte = 0;
  size_t role = 0, placing = 0;
  auto operator<=>(const Saving&) const = default;
};

/// The fastest of those whose scratch fits, or else of those with the least.
size_t within_scratch(const std::vector<Outcome::Placing>& ranking, size_t chosen, size_t most) {
  if (ranking[chosen].scratch <= most) return chosen;
  return std::ranges::min_element(ranking, {}, [&](const auto& each) { return std::max(each.scratch, most); }) -
         ranking.begin();
}

std::optional<Saving> cheapest_saving(const Lineup& lineup, size_t role, size_t most_scratch) {
  const std::vector<Outcome::Placing>& ranking = lineup.ranking(role);
  const Outcome::Placing& now = ranking[lineup.choices[role].placing];
  std::optional<Saving> best;
  for (size_t placing = 0; placing < ranking.size(); ++placing) {
    const Outcome::Placing& other = ranking[placing];
    if (other.growth >= now.growth || other.scratch > std::max(most_scratch, now.scratch)) continue;
    const Saving saving{(other.seconds - now.seconds) / static_cast<double>(now.growth - other.growth), role, placing};
    if (!best || saving < *best) best = saving;
  }
  return best;
}

}  // namespace

Allowance allowance_for(const StagedSchedule& schedule, const Bindings& input_sizes, size_t memory_limit) {
  constexpr size_t least_growth = size_t{4} << 20;
  size_t plain = 0;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.role == Buffer::Role::constant) plain += buffer.constant.count() * size_of(buffer.dtype);
  }
  const size_t growth = least_growth + plain / 2;
  if (memory_limit == 0) return {growth};
  if (plain > memory_limit) {
    fail_machine("its weights alone need {}, but the memory limit is {}; raise that", describe_bytes(plain),
                 describe_bytes(memory_limit));
  }
  const size_t needed = schedule.is_plain()
                            ? runtime::estimated_bytes(schedule, runtime::usual_sizes(schedule, input_sizes)[0].sizes)
                            : plain;
  const size_t spare = memory_limit - std::min(needed, memory_limit);
  // Slices shrink to make room for scratch, which costs less than slower kernels would.
  const size_t from_slices = schedule.slicing ? (memory_limit - plain) / 8 : 0;
  return {std::min(growth, spare / 2), std::max(spare / 2, from_slices)};
}

void economise(Lineup& lineup, const Allowance& allowance) {
  std::vector<size_t> uses(lineup.roles().size());
  for (const Lineup::Step& step : lineup.steps()) ++uses[step.role];
  const auto growth_of = [&](size_t role) {
    return uses[role] * lineup.ranking(role)[lineup.choices[role].placing].growth;
  };

  std::priority_queue<Saving, std::vector<Saving>, std::greater<>> savings;
  const auto consider = [&](size_t role) {
    if (const std::optional<Saving> saving = cheapest_saving(lineup, role, allowance.scratch)) savings.push(*saving);
  };
  size_t growth = 0;
  for (size_t role = 0; role < uses.size(); ++role) {
    if (uses[role] == 0) continue;
    size_t& placing = lineup.choices[role].placing;
    placing = within_scratch(lineup.ranking(role), placing, allowance.scratch);
    growth += growth_of(role);
    consider(role);
  }
  while (growth > allowance.growth && !savings.empty()) {
    const Saving saving = savings.top();
    savings.pop();
    growth -= growth_of(saving.role);
    lineup.choices[saving.role].placing = saving.placing;
    growth += growth_of(saving.role);
    consider(saving.role);
  }
}

void warn_of_scratch_beyond(size_t limit, std::span<const Lineup> lineups, const Log& log) {
  size_t most = limit;
  const Group* greediest = nullptr;
  for (const Lineup& lineup : lineups) {
    for (const auto& [group, role] : lineup.steps()) {
      const size_t scratch = lineup.ranking(role)[lineup.choices[role].placing].scratch;
      if (scratch <= most) continue;
      most = scratch;
      greediest = lineup.roles()[role].group;
    }
  }
  if (greediest == nullptr) return;
  log.warning(strf("{}: its leanest kernel takes {} of scratch, although the limit is {}", describe(greediest->origin),
                   describe_bytes(most), describe_bytes(limit)));
}

}  // namespace kiln
