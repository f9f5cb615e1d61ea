#include "compile/lineup.h"

namespace kiln {

void Lineup::add_role(const Role& role) {
  roles_.push_back(role);
  choices.emplace_back();
}

void Lineup::offer(size_t group, size_t role) {
  if (covers(role) == 1) {
    own_[group] = role;
  } else {
    chains_.emplace(group, role);
  }
}

std::vector<Lineup::Step> Lineup::steps() const {
  // From each group to the end: the least time, and the role to start with.
  std::vector<double> seconds(own_.size() + 1);
  std::vector<size_t> starts = own_;
  for (size_t group = own_.size(); group-- > 0;) {
    seconds[group] = ranking(own_[group]).at(0).seconds + seconds[group + 1];
    for (auto [chain, end] = chains_.equal_range(group); chain != end; ++chain) {
      const size_t role = chain->second;
      const int favour = choices[role].favour;
      if (ranking(role).empty() || favour < 0) continue;
      const double total = (favour > 0 ? 0 : ranking(role)[0].seconds) + seconds[group + covers(role)];
      if (total >= seconds[group]) continue;
      seconds[group] = total;
      starts[group] = role;
    }
  }
  std::vector<Step> steps;
  for (size_t group = 0; group < own_.size(); group += covers(starts[group])) steps.push_back({group, starts[group]});
  return steps;
}

Tuning::Pick Lineup::pick(size_t role) const {
  return {ranking(role).at(choices[role].placing).kernel, roles_[role].contest->sizes(), covers(role)};
}

}  // namespace kiln
