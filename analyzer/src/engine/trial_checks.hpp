// What every diagnosis says about the trial itself, whichever rules were chosen.
#pragma once

#include <tensortap/analysis.hpp>

#include "run_tracker.hpp"

namespace tensortap {

using CountsByWorker = std::map<std::string, StepCounts>;

/// The findings `exception`, `interrupted`, `missing_worker` and `capture_gap`.
std::vector<Finding> faults_of_the_run(const Trial& trial, std::span<const Fact> facts,
                                       const CountsByWorker& counts);

Coverage coverage_of(const Trial& trial, std::span<const Fact> facts, const CountsByWorker& counts);

}  // namespace tensortap
