#include "causes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include <tensortap/hook_config.hpp>

namespace tensortap {
namespace {

constexpr int64_t for_good = std::numeric_limits<int64_t>::max();

/// What one rule's finding can explain, if that began while it lasted.
struct Explanation {
  std::string_view cause;
  /// Steps of the same chain of growth, which may end in an error.
  std::vector<std::string_view> drives;
  /// What it leaves behind. These are folded under it only while they are warnings.
  std::vector<std::string_view> damages{};
  /// For how many steps after the cause has ended a warning may still come of it.
  int64_t aftermath = 0;
};

const std::vector<Explanation>& explanations() {
  static const std::vector<Explanation> table{
      {"gradients_not_cleared",
       {"divergence", "spike", "weight_update_ratio"},
       {"dead_relu", "saturated_activation"}},
      {"weight_update_ratio", {"divergence", "spike", "exploding_tensor"}, {"dead_relu"}},
      {"spike",
       {"divergence", "exploding_tensor", "weight_update_ratio"},
       {"dead_relu", "saturated_activation", "vanishing_gradient", "all_zero", "tensor_variance"},
       50},
      {"divergence",
       {"spike", "exploding_tensor", "weight_update_ratio"},
       {"dead_relu", "saturated_activation", "vanishing_gradient", "all_zero", "tensor_variance",
        "unchanged_tensor"},
       for_good},
      {"poor_weight_initialization", {"exploding_tensor"}, {"vanishing_gradient"}, for_good},
      {"exploding_tensor",
       {},
       {"vanishing_gradient", "all_zero", "tensor_variance", "unchanged_tensor"}},
      {"check_input_images", {}, {"saturated_activation"}},
      {"softmax_before_loss", {}, {"vanishing_gradient"}},
      {"dead_relu",
       {},
       {"poor_weight_initialization", "vanishing_gradient", "all_zero", "unchanged_tensor",
        "weight_update_ratio"}},
      {"saturated_activation",
       {},
       {"poor_weight_initialization", "vanishing_gradient", "all_zero", "unchanged_tensor",
        "weight_update_ratio"}},
      {"vanishing_gradient", {}, {"unchanged_tensor", "weight_update_ratio"}},
      {"all_zero", {}, {"unchanged_tensor", "divergence"}},
      {"learning_rate_zero", {}, {"unchanged_tensor"}},
      {"unchanged_tensor", {}, {"weight_update_ratio"}},
      {"wrong_mode", {}, {"overfit"}},
  };
  return table;
}

/// These say only that the model learnt badly, which any fault in the training explains.
constexpr std::array symptoms{"loss_not_decreasing", "overtraining", "confusion"};
/// These are no faults in the training.
constexpr std::array bystanders{"exception",   "interrupted",      "missing_worker",
                                "capture_gap", "stalled_training", "similar_across_runs",
                                "overfit"};

bool among(const auto& rules, std::string_view rule) { return std::ranges::count(rules, rule) > 0; }

/// A rule's warnings and errors, the earliest first. That one speaks for them all.
struct Group {
  std::vector<Finding> findings;
  /// It has an error, or has been found to lead to one.
  bool grave = false;
  Group* cause = nullptr;

  const Finding& first() const { return findings.front(); }
  bool follows_from(const Group& other) const {
    return this == &other || (cause != nullptr && cause->follows_from(other));
  }
};

/// A side writer numbers its steps in its own way, so it comes after the workers that train. Ranks
/// are compared by training step, since one of them may have evaluated alone.
auto time_of(const Finding& finding) {
  const bool side_writer = !finding.worker.empty() && !is_ranked(finding.worker);
  return std::tuple(side_writer, finding.step.counters.trained(), may_train(finding.step.mode),
                    finding.step.mode_step(), finding.order);
}

bool explains(const Group& cause, const Group& effect) {
  const std::string& from = cause.first().rule;
  const std::string& to = effect.first().rule;
  if (effect.first().from_outside) return false;
  if (among(symptoms, to)) return !among(symptoms, from) && !among(bystanders, from);
  // A launcher kills the other ranks when one has crashed.
  if (from == "exception") return to == "interrupted";
  const auto row = std::ranges::find(explanations(), from, &Explanation::cause);
  if (row == explanations().end()) return false;
  if (!among(row->drives, to) && (effect.grave || !among(row->damages, to))) return false;
  const int64_t step = effect.first().step.global_step();
  return std::ranges::any_of(cause.findings, [&](const Finding& finding) {
    return finding.step.global_step() <= step &&
           step - finding.last_step <= (effect.grave ? 0 : row->aftermath);
  });
}

/// Gives `effect` its earliest cause. Of two that explain each other, the earlier is the cause.
void trace(Group& effect, std::vector<Group>& groups) {
  if (effect.cause != nullptr) return;
  for (Group& cause : groups) {
    if (cause.follows_from(effect) || !explains(cause, effect)) continue;
    if (&cause > &effect && explains(effect, cause)) continue;
    effect.cause = &cause;
    if (effect.grave && !std::exchange(cause.grave, true)) trace(cause, groups);
    return;
  }
}

void append(const Group& group, const std::vector<Group>& groups, std::vector<Finding>& out) {
  for (const Finding& finding : group.findings) out.emplace_back(finding).consequence = true;
  for (const Group& other : groups) {
    if (other.cause == &group) append(other, groups, out);
  }
}

/// `family` is a cause and its consequences. The cause tells of the worst of them.
void promote(std::span<Finding> family) {
  Finding& cause = family.front();
  cause.consequence = false;
  auto worst = std::ranges::find(family, "exploding_tensor", &Finding::rule);
  const bool nan = worst != family.end();
  if (!nan) worst = std::ranges::find(family, Severity::error, &Finding::severity);
  if (worst == family.end()) return;
  cause.severity = Severity::error;
  if (worst->rule == cause.rule) return;
  cause.message +=
      fmt::format(" It led to {} in {} at {} step {}.", nan ? "a NaN or an infinity" : worst->rule,
                  worst->tensor, to_string(worst->step.mode), worst->step.mode_step());
}

}  // namespace

void order_by_cause(std::vector<Finding>& findings) {
  std::ranges::stable_sort(findings, {}, time_of);
  std::vector<Group> groups;
  std::vector<Finding> notes;
  for (Finding& finding : std::exchange(findings, {})) {
    if (finding.severity == Severity::note) {
      notes.push_back(std::move(finding));
      continue;
    }
    auto group = std::ranges::find(groups, finding.rule,
                                   [](const Group& each) { return each.first().rule; });
    if (group == groups.end()) group = groups.emplace(group);
    group->grave |= finding.severity == Severity::error;
    group->findings.push_back(std::move(finding));
  }
  for (const bool grave : {true, false}) {
    for (Group& group : groups) {
      if (group.grave == grave) trace(group, groups);
    }
  }
  for (const bool grave : {true, false}) {
    for (const Group& group : groups) {
      if (group.grave != grave || group.cause != nullptr) continue;
      const size_t start = findings.size();
      append(group, groups, findings);
      promote(std::span(findings).subspan(start));
    }
  }
  findings.insert(findings.end(), notes.begin(), notes.end());
}

}  // namespace tensortap
