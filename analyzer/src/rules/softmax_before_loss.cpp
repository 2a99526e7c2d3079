#include <fmt/format.h>

#include <cmath>

#include <tensortap/text.hpp>

#include "builtin.hpp"
#include "detectors/band.hpp"

namespace tensortap {
namespace {

/// How nearly probabilities add up to 1, in 16 bits and in 32 or more.
constexpr double narrow_tolerance = 5e-3;
constexpr double wide_tolerance = 1e-4;

bool applies_softmax(std::string_view operation) {
  return squashed(operation) == "logsoftmax" || operation == "cross_entropy_loss";
}

/// Whether the elements add up to 1 along some axis.
bool adds_up_to_one(const StepView& view, const Record& record) {
  const double length = static_cast<double>(record.stats.count) / record.stats.sum;
  const double tolerance =
      size_of(record.dtype) < sizeof(float) ? narrow_tolerance : wide_tolerance;
  return std::ranges::any_of(view.reader.shape(record), [&](int64_t size) {
    return size > 1 && std::abs(length / static_cast<double>(size) - 1) < tolerance;
  });
}

bool comes_from_sigmoid(const StepView& view, const Record& record) {
  const Record* before = view.before(record);
  return std::ranges::any_of(std::array{&record, before}, [&](const Record* layer) {
    return layer != nullptr && view.info(*layer).activation() == Activation::sigmoid;
  });
}

/// Its series is 0 unless the logits of a loss are probabilities, and then says of which kind.
class SoftmaxBeforeLoss : public Rule {
 public:
  explicit SoftmaxBeforeLoss(const RuleParameters& given)
      : band_({.most = 0, .steps = given.count("num_steps")}) {}

  void observe(const StepView& view) override {
    if (layout_ != view.layout.serial) find_logits(view);
    for (const auto& [row, softmax] : logits_) {
      const Record& record = view.records[row];
      const bool squashed =
          record.stats.min >= 0 && record.stats.max <= 1 &&
          (softmax ? adds_up_to_one(view, record) : comes_from_sigmoid(view, record));
      if (has_statistics(record))
        band_.add(view, record, !squashed ? 0 : softmax ? by_softmax : by_sigmoid);
    }
  }

  Verdict verdict() const override {
    const auto describe = [](const Streak& streak, Finding& finding) {
      finding.message = fmt::format(
          "{}, the loss's input, already holds probabilities, and the loss applies {} to it again.",
          finding.tensor, streak.value == by_softmax ? "softmax" : "a sigmoid");
    };
    return band_.verdict(describe, "a loss on logits");
  }

 private:
  static constexpr double by_softmax = 1;
  static constexpr double by_sigmoid = 2;

  /// Of a layer's output and the model's that are one tensor, it keeps the model's.
  void find_logits(const StepView& view) {
    layout_ = view.layout.serial;
    logits_.clear();
    for (uint32_t row = 0; row < view.records.size(); ++row) {
      const TensorInfo& info = view.info(view.records[row]);
      if (!Roles{Role::layer_output, Role::output}.has(info.role)) continue;
      const bool softmax = applies_softmax(info.consumer) ||
                           (row + 1 < view.records.size() &&
                            applies_softmax(view.info(view.records[row + 1]).operation));
      if (!softmax && !info.consumer.ends_with("with_logits")) continue;
      std::erase_if(logits_, [&](const auto& earlier) {
        return view.records[earlier.first].stats.checksum == view.records[row].stats.checksum;
      });
      logits_.emplace_back(row, softmax);
    }
  }

  Band band_;
  uint64_t layout_ = 0;
  /// The rows that are taken for logits, and whether by a softmax.
  std::vector<std::pair<uint32_t, bool>> logits_;
};

}  // namespace

RuleSpec softmax_before_loss() {
  return {.name = "softmax_before_loss",
          .severity = Severity::warning,
          .criterion = "A loss that expects logits is given the output of a softmax or a sigmoid.",
          .advice = "Remove the model's last softmax or sigmoid, or use a loss on probabilities.",
          .parameters = {{"num_steps", "3", "saved steps in a row"}},
          .create = create_rule<SoftmaxBeforeLoss>};
}

}  // namespace tensortap
