// The detectors of a change in a series' level.
#pragma once

#include <cmath>

#include <tensortap/step_view.hpp>

namespace tensortap {

/// The recent and the past level of a positive series. Noise is measured from step to step, so that
/// a trend does not count as noise.
class Level {
 public:
  /// Later values weigh more, with a memory of about `window` steps.
  explicit Level(size_t window) : window_(window) {}

  void add(double value);
  /// How many deviations `value` is over the recent level. They are those of the logarithm, since
  /// small batches give long tails.
  double sigmas(double value) const { return std::log(value / recent) / std::sqrt(log_variance_); }
  /// The value at which a loss has lost a third of what it had gained. It is infinite until the
  /// gain stands clear of the noise.
  double relapse() const;

  size_t steps = 0;
  /// The level over the first few steps, now, at its lowest and at its highest.
  double start = 0;
  double recent = 0;
  double best = std::numeric_limits<double>::infinity();
  double peak = 0;
  /// The highest single value.
  double highest = 0;
  /// The most times the recent level that one value has been, in the last few windows.
  double overshoot = 1;

 private:
  size_t window_;
  double last_ = 0;
  double log_variance_ = 0;
  /// The mean change from one step to the next, up to now and up to the best level.
  double noise_ = 0;
  double noise_at_best_ = 0;
};

/// Finds the step from which a series has stayed above a line. Each value above the line counts one
/// up and each below it one down, so that a few outliers neither start a shift nor end one.
class Shift {
 public:
  void add(const StepView& view, const Record& record, bool above);
  /// Where the present shift began, if it has lasted `steps` and far longer than any that ended.
  const Finding* lasting(size_t steps) const;

 private:
  Finding start_{};
  size_t count_ = 0;
  size_t highest_count_ = 0;
  size_t highest_ended_ = 0;
};

/// Whether the values of `end` are lower than those of `start`, by `share` of them and by more than
/// noise accounts for. Either the means or the medians may show it.
bool is_lower(std::span<const double> end, std::span<const double> start, double share);
/// The least difference that `is_lower` can tell from noise, between two stretches like this one.
double resolution_of(std::span<const double> values);
double mean_of(std::span<const double> values);

}  // namespace tensortap
