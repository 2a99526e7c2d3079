#include "causes.hpp"

#include <tensortap/hook_config.hpp>

namespace tensortap {
namespace {

/// A rule's warnings and errors, the earliest first. That one speaks for them all.
struct Group {
  const RuleSpec* spec;
  std::vector<Finding> findings;
  bool placed = false;

  const Finding& first() const { return findings.front(); }
};

/// A side writer numbers its steps in its own way, so it comes after the workers that train.
auto time_of(const Finding& finding) {
  const bool side_writer = !finding.worker.empty() && !is_ranked(finding.worker);
  return std::tuple(side_writer, finding.step.global_step(), finding.order);
}

bool explains(const Group& cause, const Group& effect) {
  if (effect.spec->symptom) return !cause.spec->symptom;
  const int64_t step = effect.first().step.global_step();
  return std::ranges::count(effect.spec->follows_from, cause.spec->name) > 0 &&
         std::ranges::any_of(cause.findings, [&](const Finding& finding) {
           return finding.step.global_step() <= step && step <= finding.last_step;
         });
}

void place(Group& group, bool consequence, std::vector<Group>& groups, std::vector<Finding>& out) {
  group.placed = true;
  for (const Finding& finding : group.findings)
    out.emplace_back(finding).consequence = consequence || &finding != &group.first();
  for (Group& other : groups) {
    if (!other.placed && explains(group, other)) place(other, true, groups, out);
  }
}

}  // namespace

void order_by_cause(std::vector<Finding>& findings, const std::vector<RuleChoice>& rules) {
  std::ranges::stable_sort(findings, {}, time_of);
  std::vector<Group> groups;
  std::vector<Finding> notes;
  for (Finding& finding : std::exchange(findings, {})) {
    if (finding.severity == Severity::note) {
      notes.push_back(std::move(finding));
      continue;
    }
    const auto named = [&](const auto& each) { return each.spec.name == finding.rule; };
    const RuleSpec* spec = &std::ranges::find_if(rules, named)->spec;
    auto group = std::ranges::find(groups, spec, &Group::spec);
    if (group == groups.end()) group = groups.insert(group, {spec, {}});
    group->findings.push_back(std::move(finding));
  }
  // Of two that explain each other, the earlier is the cause. The second round breaks longer loops.
  for (const bool any : {false, true}) {
    for (Group& group : groups) {
      const auto explains_it = [&](const Group& other) {
        return explains(other, group) && (&other < &group || !explains(group, other));
      };
      if (!group.placed && (any || std::ranges::none_of(groups, explains_it)))
        place(group, false, groups, findings);
    }
  }
  findings.insert(findings.end(), notes.begin(), notes.end());
}

}  // namespace tensortap
