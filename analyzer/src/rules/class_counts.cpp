#include "class_counts.hpp"

#include <bit>
#include <cmath>
#include <utility>

namespace tensortap {
namespace {

using Classes = std::vector<int64_t>;

/// Beyond this, labels are tokens or quantities.
constexpr double most_classes = 1000;
constexpr int64_t least_examples = 10;

/// The place of the largest element along `axis`, for each place on the others.
Classes best_along(const std::vector<double>& scores, const Shape& shape, size_t axis) {
  const int64_t inner = TensorView{.shape = std::span(shape).subspan(axis + 1)}.count();
  Classes best(scores.size() / shape[axis]);
  for (int64_t place = 0; place < std::ssize(best); ++place) {
    const double* first = &scores[place / inner * inner * shape[axis] + place % inner];
    for (int64_t other = 1; other < shape[axis]; ++other) {
      if (first[other * inner] > first[best[place] * inner]) best[place] = other;
    }
  }
  return best;
}

/// From class numbers or one-hot rows. Empty if the labels are no classes.
Classes classes_of_labels(const Array& labels) {
  const std::vector<double> values = to_doubles(labels.view());
  const auto is_class = [](double value) {
    return value == std::floor(value) && std::abs(value) < most_classes;
  };
  if (values.empty() || !std::ranges::all_of(values, is_class)) return {};
  if (!is_floating(labels.dtype) || labels.shape.size() < 2 || labels.shape.back() == 1)
    return {values.begin(), values.end()};
  const int64_t rows = std::ssize(values) / labels.shape.back();
  const bool one_hot = std::ranges::count(values, 1) == rows &&
                       std::ranges::count(values, 0) == std::ssize(values) - rows;
  return one_hot ? best_along(values, labels.shape, labels.shape.size() - 1) : Classes();
}

/// From class numbers, one score for each example, or one for each class. Empty if none fits.
Classes classes_of_predictions(const Array& predictions, size_t examples) {
  const std::vector<double> values = to_doubles(predictions.view());
  if (values.size() == examples) {
    if (const Classes given = classes_of_labels(predictions); given.size() == examples)
      return given;
    const auto [low, high] = std::ranges::minmax(values);
    const double threshold = low >= 0 && high <= 1 ? 0.5 : 0;
    Classes sides(examples);
    std::ranges::transform(values, sides.begin(), [&](double value) { return value > threshold; });
    return sides;
  }
  const Shape& shape = predictions.shape;
  for (const size_t axis : {shape.size() - 1, size_t{1}}) {
    if (axis < shape.size() && shape[axis] > 0 && values.size() == examples * shape[axis])
      return best_along(values, shape, axis);
  }
  return {};
}

const Record* first_whole(const auto& records) {
  const auto found = std::ranges::find(records, 1, &Record::whole);
  return found == records.end() ? nullptr : &*found;
}

}  // namespace

std::optional<double> ClassTally::share(int64_t label, int64_t as) const {
  const std::map<int64_t, int64_t>& row = predictions.at(label);
  int64_t all = 0;
  for (const auto& entry : row) all += entry.second;
  if (all < least_examples) return std::nullopt;
  return row.contains(as) ? static_cast<double>(row.at(as)) / static_cast<double>(all) : 0;
}

std::vector<RuleSpec::Parameter> ClassCounts::with_parameters(
    std::vector<RuleSpec::Parameter> own) {
  own.push_back({"labels_regex", "", "the labels, if they are not the loss's"});
  own.push_back({"predictions_regex", "", "the predictions, if they are not the model's output"});
  return own;
}

ClassCounts::ClassCounts(const RuleParameters& parameters)
    : labels_(parameters.text("labels_regex"),
              [](const TensorInfo& info) {
                return info.role == Role::label ||
                       (info.role == Role::custom && info.name == "labels");
              }),
      predictions_(parameters.text("predictions_regex"), [](const TensorInfo& info) {
        return info.role == Role::output ||
               (info.role == Role::custom && info.name == "predictions");
      }) {}

const ClassTally& ClassCounts::latest() const {
  if (evaluation_.start) return evaluation_;
  // The newer one must have had a quarter of the run.
  return 4 * (training_steps_ - std::bit_floor(training_steps_)) >= training_steps_ || !older_.start
             ? newer_
             : older_;
}

ClassTally& ClassCounts::current(const Step& step) {
  if (may_train(step.mode)) {
    if (std::has_single_bit(++training_steps_)) older_ = std::exchange(newer_, {});
    return newer_;
  }
  const int64_t trained = step.counters.trained();
  if (std::exchange(evaluated_after_, trained) != trained) evaluation_ = {};
  return evaluation_;
}

void ClassCounts::observe(const StepView& view) {
  const Record* labels = first_whole(labels_.of(view));
  if (labels == nullptr) return;
  const Classes truth = classes_of_labels(view.first_part(*labels));
  if (truth.empty()) return;
  const Record* predictions = first_whole(predictions_.of(view));
  const Classes guesses = predictions == nullptr
                              ? Classes()
                              : classes_of_predictions(view.first_part(*predictions), truth.size());
  ClassTally& tally = current(view.step);
  const bool trains = may_train(view.step.mode);
  if (!tally.start) tally.start = view.finding(*labels);
  if (trains && !training_.start) training_.start = tally.start;
  for (size_t example = 0; example < truth.size(); ++example) {
    if (truth[example] < 0) continue;  // The loss ignores it.
    ++(trains ? training_ : tally).labels[truth[example]];
    if (!guesses.empty()) ++tally.predictions[truth[example]][guesses[example]];
  }
}

}  // namespace tensortap
