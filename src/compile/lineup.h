// The kernels that could run a schedule at one set of sizes, and those that are to.
#pragma once

#include <map>
#include <vector>

#include "compile/contest.h"
#include "plan/plan.h"

namespace kiln {

class Lineup {
 public:
  /// All the groups, or all the chains, with one signature. The contest may be run later.
  struct Role {
    const Group* group = nullptr;
    const Contest* contest = nullptr;
  };
  /// What a role plays if it is not left to the times of its contest.
  struct Choice {
    size_t placing = 0;
    int favour = 0;  ///< A chain runs wherever it can if this is positive, and nowhere if it is negative.
    bool operator==(const Choice&) const = default;
  };
  struct Step {
    size_t group = 0, role = 0;
    bool operator==(const Step&) const = default;
  };

  explicit Lineup(size_t groups) : own_(groups) {}

  void add_role(const Role& role);
  /// The role may start at this group. Every group needs one that covers it alone.
  void offer(size_t group, size_t role);

  const std::vector<Role>& roles() const { return roles_; }
  const std::vector<Outcome::Placing>& ranking(size_t role) const { return roles_[role].contest->outcome().ranking; }
  size_t covers(size_t role) const { return roles_[role].group->earlier.size() + 1; }
  size_t own_role(size_t group) const { return own_[group]; }
  /// The groups and chains that run, chosen for the least sum of their times.
  std::vector<Step> steps() const;
  Tuning::Pick pick(size_t role) const;

  std::vector<Choice> choices;  ///< For each role.

 private:
  std::vector<Role> roles_;

  std::vector<size_t> own_;
  std::multimap<size_t, size_t> chains_;  ///< From the first group to the role.
};

}  // namespace kiln
