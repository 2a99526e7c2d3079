#include "level.hpp"

#include <numeric>

namespace tensortap {
namespace {

constexpr size_t steps_in_start = 5;
/// A single high value is forgotten over this many windows.
constexpr double windows_for_overshoot = 4;
/// A gain is clear at this many times the noise, and a relapse gives back this share of it.
constexpr double clear_gain = 3;
constexpr double relapse_share = 1.0 / 3;
/// A shift must be this many times as long as any that ended, which may have been an epoch's
/// rhythm.
constexpr size_t times_longer = 2;
/// Two stretches differ at this many standard errors, or twice as many if one is a single value.
constexpr double standard_errors = 2.5;
/// For normal noise, this turns the median change into the error that a value leaves in a median.
constexpr double median_error = 1.31;

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? 0 : *middle;
}

std::vector<double> changes_of(std::span<const double> values) {
  std::vector<double> changes;
  for (size_t i = 1; i < values.size(); ++i) changes.push_back(std::abs(values[i] - values[i - 1]));
  return changes;
}

/// Where a stretch of values lies, and how far one of them strays.
struct Stretch {
  double centre;
  double noise;
};

Stretch by_mean(std::span<const double> values) {
  const std::vector<double> changes = changes_of(values);
  const double squares = std::inner_product(changes.begin(), changes.end(), changes.begin(), 0.0);
  return {mean_of(values),
          std::sqrt(squares / static_cast<double>(2 * std::max<size_t>(changes.size(), 1)))};
}

/// A few bad batches swell the mean's noise, and hide a fall that the median shows.
Stretch by_median(std::span<const double> values) {
  return {median_of({values.begin(), values.end()}), median_error * median_of(changes_of(values))};
}

double errors_between(size_t some, size_t others) {
  return standard_errors * (std::min(some, others) == 1 ? 2 : 1) *
         std::sqrt(1 / static_cast<double>(some) + 1 / static_cast<double>(others));
}

}  // namespace

void Level::add(double value) {
  if (steps > 0) noise_ += (std::abs(value - last_) - noise_) / static_cast<double>(steps);
  const double weight = 1 / static_cast<double>(std::min(++steps, window_));
  overshoot += weight / windows_for_overshoot * (1 - overshoot);
  if (recent > 0) overshoot = std::max(overshoot, value / recent);
  recent += weight * (value - recent);
  if (last_ > 0 && value > 0)
    log_variance_ += weight * (std::pow(std::log(value / last_), 2) / 2 - log_variance_);
  last_ = value;
  if (steps <= steps_in_start) start = recent;
  if (steps >= steps_in_start && recent < best)
    std::tie(best, noise_at_best_) = std::tie(recent, noise_);
  peak = std::max(peak, recent);
  highest = std::max(highest, value);
}

double Level::relapse() const {
  const double gain = start - best;
  return gain > clear_gain * noise_at_best_ ? best + relapse_share * gain : INFINITY;
}

void Shift::add(const StepView& view, const Record& record, bool above) {
  if (above && count_++ == 0) start_ = view.finding(record);
  highest_count_ = std::max(highest_count_, count_);
  if (above || count_ == 0) return;
  if (--count_ == 0) highest_ended_ = std::max(highest_ended_, std::exchange(highest_count_, 0));
}

const Finding* Shift::lasting(size_t steps) const {
  return count_ >= steps && count_ > times_longer * highest_ended_ ? &start_ : nullptr;
}

bool is_lower(std::span<const double> end, std::span<const double> start, double share) {
  return std::ranges::any_of(std::array{by_mean, by_median}, [&](const auto stretch) {
    const double first = stretch(start).centre;
    const Stretch last = stretch(end);
    return first - last.centre >
           std::max(share * std::abs(first), errors_between(start.size(), end.size()) * last.noise);
  });
}

double resolution_of(std::span<const double> values) {
  return errors_between(values.size(), values.size()) *
         std::min(by_mean(values).noise, by_median(values).noise);
}

double mean_of(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

}  // namespace tensortap
