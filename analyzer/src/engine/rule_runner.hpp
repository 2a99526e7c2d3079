#pragma once

#include <deque>

#include <tensortap/analysis.hpp>

#include "run_tracker.hpp"

namespace tensortap {

/// Feeds a trial's steps to rules. After the trial is refreshed, it carries on where it stopped.
class RuleRunner {
 public:
  /// No rules means all built-in ones. The trial must outlive the runner.
  RuleRunner(const Trial& trial, std::vector<RuleChoice> choices);

  /// Shows the rules every step that they have not seen.
  void catch_up(const std::function<void(double)>& progress = {});
  /// Has every step shown again, to new rules. Those that only a live run can inform are kept.
  void start_over();
  /// What they make of the steps so far.
  Analysis analysis() const;

 private:
  struct Worker {
    RunTracker tracker;
    /// One for each choice. Those that judge across workers are the same for all.
    std::vector<std::shared_ptr<Rule>> rules{};
  };

  Worker& worker_named(const std::string& name);
  void judge(size_t choice, Analysis& analysis) const;

  const Trial& trial_;
  std::vector<RuleChoice> choices_;
  JobReader job_;
  /// As of the last `catch_up`.
  std::vector<Fact> facts_;
  std::deque<Worker> workers_;
  std::map<std::string, Worker*> by_name_;
};

}  // namespace tensortap
