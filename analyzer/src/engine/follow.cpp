#include <fmt/format.h>

#include <cmath>
#include <set>
#include <thread>

#include <tensortap/stop_request.hpp>

#include "rule_runner.hpp"

namespace tensortap {
namespace {

constexpr std::chrono::milliseconds poll_interval(200);

/// Several workers must all see a request before they reach its step. This much time is left them.
constexpr double seconds_of_notice = 3;

/// The training step at which all workers can stop together.
int64_t stopping_step(const Trial& trial, std::chrono::duration<double> now) {
  const std::vector<int64_t> steps = trial.steps(Mode::global, true);
  if (steps.empty()) return 0;
  double shortest = INFINITY;
  for (const int64_t step : std::span(steps).last(std::min<size_t>(steps.size(), 100))) {
    const Step seen = trial.step(step);
    if (may_train(seen.mode)) shortest = std::min(shortest, std::max(seen.seconds, 1e-6));
  }
  const Step last = trial.step(steps.back());
  const double ahead = std::max(now.count() - last.start_time, 0.0) + seconds_of_notice;
  return last.counters.trained() + 2 + std::llround(ahead / shortest);
}

void ask_to_stop(const Trial& trial, const Finding& finding) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const std::string reason =
      fmt::format("{} at {} step {}: {}", finding.rule, to_string(finding.step.mode),
                  finding.step.mode_step(), finding.message);
  StopRequest{stopping_step(trial, now), now.count(), printable(reason)}.write(trial.path());
}

}  // namespace

Trial wait_for_trial(const std::filesystem::path& directory, std::chrono::seconds patience,
                     const std::function<void()>& waiting) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (;; std::this_thread::sleep_for(poll_interval)) {
    try {
      return Trial(directory);
    } catch (const Error& error) {
      if (std::chrono::steady_clock::now() >= deadline || typeid(error) != typeid(Error)) throw;
    }
    waiting();
  }
}

Analysis follow(Trial& trial, const std::vector<RuleChoice>& rules, const FollowOptions& options) {
  RuleRunner runner(trial, rules);
  std::set<std::string> reported;
  bool asked = !options.stop;
  for (; trial.state() == TrialState::running; trial.refresh()) {
    runner.catch_up();
    for (const Finding& finding : runner.analysis().findings) {
      if (finding.provisional || finding.severity == Severity::note) continue;
      if (finding.severity == Severity::error && !std::exchange(asked, true))
        ask_to_stop(trial, finding);
      if (reported.insert(finding.rule).second && options.report) options.report(finding);
    }
    if (options.waiting) options.waiting();
    std::this_thread::sleep_for(poll_interval);
  }
  // A step can gain records after it was first read, so the verdict is on a second reading.
  runner.start_over();
  runner.catch_up();
  return runner.analysis();
}

}  // namespace tensortap
