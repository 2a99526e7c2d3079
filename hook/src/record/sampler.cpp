#include "record/sampler.hpp"

#include <cmath>
#include <numeric>

#include <tensortap/pattern.hpp>

namespace tensortap {
namespace {

constexpr int64_t weight_elements = 256;
constexpr int64_t most_units = 128;
constexpr int64_t most_rows = 128;
constexpr int64_t least_rows = 64;
/// The rest between readings doubles up to this many steps, so that short runs get several.
constexpr int64_t longest_rest = 32;

/// Evenly spaced elements of a tensor: about `budget` of them or, with a `unit_axis`, that many for
/// each of some units. The units then come last.
class Lattice {
 public:
  Lattice(const TensorView& tensor, int64_t budget, std::optional<size_t> unit_axis = {})
      : view_(tensor), shape_(tensor.shape.size(), 1), strides_(shape_.size()) {
    for (int64_t points = 1, before = 0; points > before;) {
      before = points;
      for (size_t dim = 0; dim < shape_.size() && points < budget; ++dim) {
        if (dim == unit_axis) continue;
        points /= shape_[dim];
        points *= shape_[dim] = std::min(2 * shape_[dim], tensor.shape[dim]);
      }
    }
    if (unit_axis) shape_[*unit_axis] = std::min(tensor.shape[*unit_axis], most_units);
    int64_t offset = 0;
    int64_t dense = 1;
    for (size_t dim = shape_.size(); dim-- > 0; dense *= tensor.shape[dim]) {
      const int64_t stride = tensor.strides.empty() ? dense : tensor.strides[dim];
      const int64_t spacing = tensor.shape[dim] / shape_[dim];
      strides_[dim] = stride * spacing;
      offset += stride * ((tensor.shape[dim] - 1 - (shape_[dim] - 1) * spacing) / 2);
    }
    view_.data = static_cast<const std::byte*>(tensor.data) +
                 offset * static_cast<int64_t>(size_of(tensor.dtype));
    if (!unit_axis) return;
    std::swap(shape_[*unit_axis], shape_.back());
    std::swap(strides_[*unit_axis], strides_.back());
  }

  TensorView view() const {
    return {view_.data, view_.dtype, shape_, strides_, view_.device, view_.stream};
  }

 private:
  TensorView view_;
  Shape shape_;
  Shape strides_;
};

/// The open range in which a unit passes gradient: for the smooth ones, a tenth of the most or
/// more.
std::pair<double, double> active_range(Activation activation, bool before_it) {
  constexpr double tanh_edge = 1.818;  // Here 1 - tanh^2 is 0.1.
  if (activation == Activation::relu) return {0, INFINITY};
  const bool sigmoid = activation == Activation::sigmoid;
  const double reach = before_it ? tanh_edge * (sigmoid ? 2 : 1) : std::tanh(tanh_edge);
  if (sigmoid && !before_it) return {(1 - reach) / 2, (1 + reach) / 2};
  return {-reach, reach};
}

}  // namespace

struct Sampler::Tally {
  std::optional<Measurement> compare(const TensorView& sample, int64_t now, bool complete) {
    const std::vector<double> before = std::exchange(values, to_doubles(sample));
    const auto steps = static_cast<double>(now - std::exchange(step, now));
    if (!complete || before.size() != values.size()) return std::nullopt;
    const double squares = std::transform_reduce(
        before.begin(), before.end(), values.begin(), 0.0, std::plus(),
        [](double then, double value) { return (value - then) * (value - then); });
    const double size = std::sqrt(squares / static_cast<double>(values.size())) / steps;
    return Measurement{MeasurementKind::update_size, {static_cast<float>(size)}};
  }

  std::optional<Measurement> count(const TensorView& sample, bool complete) {
    const auto units = static_cast<size_t>(sample.shape.back());
    if (values.size() != units) rows = 0;
    if (rows == 0) values.assign(units, 0);
    const std::vector<double> elements = to_doubles(sample);
    for (size_t first = 0; first < elements.size(); first += units, ++rows) {
      for (size_t unit = 0; unit < units; ++unit) {
        const double element = elements[first + unit];
        values[unit] += element <= range.first || element > range.second ? 0 : 1;
      }
    }
    if (!complete) return std::nullopt;
    Measurement shares{MeasurementKind::inactive_units, {}};
    for (const double level : activity_levels) {
      const double least = level * static_cast<double>(rows);
      const auto under = std::ranges::count_if(values, [&](double n) { return n < least; });
      shares.values.push_back(static_cast<float>(under) / static_cast<float>(units));
    }
    rows = 0;
    return shares;
  }

  std::pair<double, double> range;
  /// A weight's last sample and its step, or how many of `rows` each unit was active in.
  std::vector<double> values{};
  int64_t step = 0;
  int64_t rows = 0;
};

bool Sampler::Subject::gather(int64_t more, int64_t needed, int64_t step) {
  gathered += more;
  if (gathered < needed) return false;
  gathered = 0;
  wakes = step + std::exchange(rest, std::min(2 * rest, longest_rest));
  return true;
}

void Sampler::meet(Subject& subject, const TensorInfo& info) {
  static const Pattern convolution(R"(^[Cc]onv\w*[123]d$)");
  static const Pattern product(R"(^(Linear|linear|addmm|matmul|mm)$)");
  subject.known = true;
  if (info.role == Role::weight) subject.tally = std::make_shared<Tally>();
  if (info.role != Role::layer_output) return;
  if (convolution.matches(info.operation)) channels_first_ = true;
  if (product.matches(info.operation)) channels_first_ = false;
  subject.channels_first = channels_first_;
  reconsider(subject, info);
}

void Sampler::reconsider(Subject& subject, const TensorInfo& info) {
  const Activation activation = info.activation();
  if (info.role != Role::layer_output || subject.tally || activation == Activation::none) return;
  subject.tally = std::make_shared<Tally>(
      Tally{active_range(activation, activation != activation_of(info.operation))});
}

void Sampler::reconsider(uint32_t number, const TensorInfo& info) {
  if (number < subjects_.size()) reconsider(subjects_[number], info);
}

Sampler::Taken Sampler::take(uint32_t number, const TensorInfo& info, const TensorView& tensor,
                             int64_t step) {
  if (subjects_.size() <= number) subjects_.resize(number + 1);
  Subject& subject = subjects_[number];
  if (!subject.known) meet(subject, info);
  if (!subject.tally || step < subject.wakes || !is_floating(tensor.dtype) || tensor.count() < 2)
    return {};
  if (info.role == Role::weight) return sample_weight(subject, tensor, step);
  if (tensor.shape.size() < 2) return {};
  return sample_units(subject, tensor, step);
}

Sampler::Taken Sampler::sample_weight(Subject& subject, const TensorView& tensor, int64_t step) {
  const auto copy = std::make_shared<HostCopy>(Lattice(tensor, weight_elements).view(), pools_);
  const bool complete = subject.gather(1, 2, step);
  return Taken::after({copy->fence()}, [=, tally = subject.tally] {
    return tally->compare(copy->view(), step, complete);
  });
}

Sampler::Taken Sampler::sample_units(Subject& subject, const TensorView& tensor, int64_t step) {
  const Lattice lattice(tensor, most_rows, subject.channels_first ? 1 : tensor.shape.size() - 1);
  const TensorView sample = lattice.view();
  const auto copy = std::make_shared<HostCopy>(sample, pools_);
  const bool complete = subject.gather(sample.count() / sample.shape.back(), least_rows, step);
  return Taken::after({copy->fence()},
                      [=, tally = subject.tally] { return tally->count(copy->view(), complete); });
}

}  // namespace tensortap
