#include <tensortap/stats.hpp>

#include <array>
#include <cmath>

#include <tensortap/error.hpp>

#include "checksum.hpp"

namespace tensortap {
namespace {

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double inf = std::numeric_limits<double>::infinity();

constexpr std::array<std::string_view, statistic_count> names{
    "min",    "max",     "mean",    "std",       "variance",  "sum",          "prod",    "l1",
    "l2",     "abs_min", "abs_max", "abs_mean",  "abs_std",   "abs_variance", "abs_sum", "abs_prod",
    "abs_l1", "abs_l2",  "count",   "nan_count", "inf_count", "zero_fraction"};

/// The deviation of two groups together, given each one's share of the elements and the gap
/// between their means. Scaling keeps the squares in range.
double pooled(double a, double share_a, double b, double share_b, double gap) {
  const double largest = std::max({a, b, std::abs(gap)});
  if (largest == 0) return 0;
  a /= largest;
  b /= largest;
  gap /= largest;
  return largest * std::sqrt(share_a * a * a + share_b * b * b + share_a * share_b * gap * gap);
}

}  // namespace

std::string_view to_string(Statistic statistic) { return names.at(static_cast<size_t>(statistic)); }

Statistic parse_statistic(std::string_view name) {
  if (name.ends_with("l1_norm") || name.ends_with("l2_norm")) name.remove_suffix(5);
  return parse_enum<Statistic>("reduction", name, names);
}

double Stats::finite(Statistic statistic) const {
  const auto n = static_cast<double>(finite_count());
  const auto unless_empty = [&](double value) { return n > 0 ? value : nan; };
  const auto sample = [&](double population) {
    return n > 1 ? population * std::sqrt(n / (n - 1)) : unless_empty(0);
  };
  switch (statistic) {
    using enum Statistic;
    case min:
      return unless_empty(this->min);
    case max:
      return unless_empty(this->max);
    case mean:
      return unless_empty(this->sum / n);
    case std:
      return sample(deviation);
    case variance:
      return sample(deviation) * sample(deviation);
    case sum:
      return this->sum;
    case prod:
      return this->prod;
    case abs_min:
      return unless_empty(this->abs_min);
    case abs_max:
      return unless_empty(::std::max(-this->min, this->max));
    case abs_mean:
      return unless_empty(this->l1 / n);
    case abs_std:
      return sample(abs_deviation);
    case abs_variance:
      return sample(abs_deviation) * sample(abs_deviation);
    case abs_prod:
      return ::std::abs(this->prod);
    case l1:
    case abs_l1:
    case abs_sum:
      return this->l1;
    case l2:
    case abs_l2:
      return n > 0 ? ::std::hypot(abs_deviation, this->l1 / n) * ::std::sqrt(n) : 0;
    case count:
      return static_cast<double>(this->count);
    case nan_count:
      return static_cast<double>(this->nan_count);
    case inf_count:
      return static_cast<double>(this->inf_count());
    case zero_fraction:
      return static_cast<double>(zero_count) / static_cast<double>(this->count);
  }
  return nan;
}

double Stats::get(Statistic statistic) const {
  if (all_finite() || statistic >= Statistic::count) return finite(statistic);
  if (nan_count > 0) return nan;
  switch (statistic) {
    case Statistic::min:
      return negative_inf_count > 0 ? -inf : min;
    case Statistic::max:
      return positive_inf_count > 0 ? inf : max;
    case Statistic::abs_min:
      return abs_min;
    case Statistic::mean:
    case Statistic::sum:
      return (positive_inf_count > 0 ? inf : 0) - (negative_inf_count > 0 ? inf : 0);
    case Statistic::std:
    case Statistic::variance:
    case Statistic::abs_std:
    case Statistic::abs_variance:
      return nan;
    case Statistic::prod:
    case Statistic::abs_prod:
      return finite(statistic);
    default:
      return inf;
  }
}

void Stats::merge(const Stats& next) {
  if (count == 0) {
    *this = next;
    return;
  }
  const auto a = static_cast<double>(finite_count());
  const auto b = static_cast<double>(next.finite_count());
  if (a == 0) {
    deviation = next.deviation;
    abs_deviation = next.abs_deviation;
  } else if (b > 0) {
    const double share_a = a / (a + b);
    const double share_b = b / (a + b);
    deviation = pooled(deviation, share_a, next.deviation, share_b, next.sum / b - sum / a);
    abs_deviation =
        pooled(abs_deviation, share_a, next.abs_deviation, share_b, next.l1 / b - l1 / a);
  }
  count += next.count;
  nan_count += next.nan_count;
  positive_inf_count += next.positive_inf_count;
  negative_inf_count += next.negative_inf_count;
  zero_count += next.zero_count;
  min = std::min(min, next.min);
  max = std::max(max, next.max);
  abs_min = std::min(abs_min, next.abs_min);
  sum += next.sum;
  l1 += next.l1;
  prod *= next.prod;
  checksum = scramble(checksum) + next.checksum;
}

void Stats::scale(double factor) {
  for (double* field : {&min, &max, &abs_min, &sum, &l1, &deviation, &abs_deviation}) {
    *field *= factor;
  }
  prod *= std::pow(factor, static_cast<double>(count));
}

}  // namespace tensortap
