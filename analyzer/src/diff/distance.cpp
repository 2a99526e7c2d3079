#include "distance.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace tensortap {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Statistics of the same elements, summed in another order, agree to this share.
constexpr double rounding = 1e-5;
constexpr int64_t elements_at_a_time = 1 << 16;

/// Finds the largest difference among pairs of numbers, preferring those beyond the tolerance.
struct Worst {
  Tolerance tolerance;
  Distance distance;
  double gap = 0;

  /// `magnitude` is what rtol multiplies. Returns whether this pair is now the worst.
  bool add(double a, double b, double magnitude) {
    if (a == b || (std::isnan(a) && std::isnan(b))) return false;
    const bool finite = std::isfinite(a) && std::isfinite(b);
    const double apart = finite ? std::abs(a - b) : infinity;
    const bool beyond = !finite || apart > tolerance.atol + tolerance.rtol * magnitude;
    if (std::pair(beyond, apart) <= std::pair(distance.differs, gap)) return false;
    distance.differs = beyond;
    distance.values = {a, b};
    gap = apart;
    return true;
  }

  Distance relative_to(const Stats& a, const Stats& b) {
    const double largest = std::max({0.0, -a.min, a.max, -b.min, b.max});
    distance.relative = gap > 0 ? gap / largest : 0;
    return distance;
  }
};

Distance by_counts(const Stats& a, const Stats& b) {
  using Count = std::pair<std::string_view, int64_t Stats::*>;
  for (const auto& [name, count] :
       {Count("nan_count", &Stats::nan_count), Count("count of +inf", &Stats::positive_inf_count),
        Count("count of -inf", &Stats::negative_inf_count)}) {
    if (a.*count == b.*count) continue;
    const std::array values{static_cast<double>(a.*count), static_cast<double>(b.*count)};
    return {Basis::statistics, true, infinity, name, 0, values};
  }
  return {};
}

Distance by_statistics(const Stats& a, const Stats& b, Tolerance tolerance) {
  if (const Distance distance = by_counts(a, b); distance.differs) return distance;
  Worst worst{tolerance, {Basis::statistics}};
  const auto add = [&](std::string_view name, double ours, double theirs, double magnitude) {
    if (worst.add(ours, theirs, magnitude)) worst.distance.statistic = name;
  };
  const auto n = static_cast<double>(b.finite_count());
  add(b.count == 1 ? "value" : "max", a.max, b.max, std::abs(b.max));
  add("min", a.min, b.min, std::abs(b.min));
  add("mean", a.sum / n, b.sum / n, b.l1 / n);
  add("abs_mean", a.l1 / n, b.l1 / n, b.l1 / n);
  add("deviation", a.deviation, b.deviation, b.l1 / n + b.abs_deviation);
  return worst.relative_to(a, b);
}

/// The elements of all parts in a row, with a complex one as two real ones.
Array elements_of(const Side& side) {
  const Tensor tensor = side.trial.tensor(side.name());
  const Step& step = side.reader.step();
  const std::string worker = side.merged ? "" : side.reader.worker();
  const size_t parts = tensor.sample(step.mode_step(), step.mode, worker).parts;
  Array all = tensor.value(step.mode_step(), step.mode, worker, 0);
  for (size_t part = 1; part < parts; ++part) {
    const Array next = tensor.value(step.mode_step(), step.mode, worker, part);
    all.bytes.insert(all.bytes.end(), next.bytes.begin(), next.bytes.end());
  }
  if (is_complex(all.dtype))
    all.dtype = all.dtype == DType::complex64 ? DType::float32 : DType::float64;
  all.shape = {static_cast<int64_t>(all.bytes.size() / size_of(all.dtype))};
  return all;
}

Distance by_elements(const Side& a, const Side& b, Tolerance tolerance) {
  const Array ours = elements_of(a);
  const Array theirs = elements_of(b);
  if (ours.shape != theirs.shape) return {Basis::dtype, true, infinity};
  Worst worst{tolerance, {Basis::elements}};
  for (int64_t first = 0; first < ours.shape[0]; first += elements_at_a_time) {
    const Shape size{std::min(elements_at_a_time, ours.shape[0] - first)};
    const auto slice = [&](const Array& array) {
      return to_doubles({&array.bytes[first * size_of(array.dtype)], array.dtype, size});
    };
    const std::vector<double> x = slice(ours);
    const std::vector<double> y = slice(theirs);
    for (int64_t i = 0; i < size[0]; ++i) {
      if (worst.add(x[i], y[i], std::abs(y[i]))) worst.distance.element = first + i;
    }
  }
  if (is_complex(a.record.dtype)) worst.distance.element /= 2;
  return worst.relative_to(a.record.stats, b.record.stats);
}

std::string layout_of(const Side& side) {
  return fmt::format("{} [{}] ({} elements in all)", to_string(side.record.dtype),
                     fmt::join(side.reader.shape(side.record), ","), side.record.stats.count);
}

}  // namespace

Distance measure(const Side& a, const Side& b, const std::optional<Tolerance>& tolerance) {
  const Record& ours = a.record;
  const Record& theirs = b.record;
  if (ours.stats.count != theirs.stats.count || a.reader.shape(ours) != b.reader.shape(theirs))
    return {Basis::shape, true, infinity};
  if (ours.is(Record::counts_only) || theirs.is(Record::counts_only))
    return by_counts(ours.stats, theirs.stats);
  if (ours.dtype == theirs.dtype && ours.stats.checksum == theirs.stats.checksum) return {};
  if (ours.dtype != theirs.dtype && !tolerance) return {Basis::dtype, true, infinity};

  // A single real number is its own maximum, which saves reading it.
  const bool single = ours.stats.count == 1 && !is_complex(ours.dtype) && !is_complex(theirs.dtype);
  const Tolerance allowed = tolerance.value_or(Tolerance());
  Distance distance = ours.whole != 0 && theirs.whole != 0 && !single
                          ? by_elements(a, b, allowed)
                          : by_statistics(ours.stats, theirs.stats, allowed);
  if (single) distance.basis = Basis::elements;
  if (!tolerance) {
    distance.basis = Basis::checksum;
    distance.differs = true;
  }
  return distance;
}

std::string describe(const Side& a, const Side& b, const Distance& distance) {
  if (distance.basis == Basis::shape || distance.basis == Basis::dtype) {
    return fmt::format("{} differs in {}: {} against {}.", a.name(), to_string(distance.basis),
                       layout_of(a), layout_of(b));
  }
  const std::string start =
      fmt::format("{} differs, going by its {}", a.name(), to_string(distance.basis));
  // The checksum of merged shards depends on where the tensor was cut.
  if (distance.basis == Basis::checksum && (a.merged || b.merged) && distance.relative < rounding)
    return start + ", or else it is cut into other shards; a tolerance compares its values.";
  if (distance.relative == 0) return start + ", though by too little for its saved values to show.";
  const std::string what = distance.statistic.empty() ? fmt::format("element {}", distance.element)
                                                      : fmt::format("its {}", distance.statistic);
  return fmt::format("{}: {} is {} against {}.", start, what, distance.values[0],
                     distance.values[1]);
}

}  // namespace tensortap
