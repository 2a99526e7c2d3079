#include <fmt/format.h>

#include <cmath>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

class CheckInputImages : public Rule {
 public:
  explicit CheckInputImages(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold_mean")),
        needed_(parameters.count("num_steps")),
        selection_(parameters, is_first_input) {}

  void observe(const StepView& view) override {
    for (const Record& record : selection_.of(view)) {
      if (!record.stats.all_finite() || record.stats.count == 0) continue;
      if (!selection_.is_users() && !is_floating(record.dtype)) continue;
      Input& input = inputs_[record.tensor];
      if (input.steps == needed_) continue;
      if (input.steps++ == 0) input = {view.finding(record), record.rank, 1, {}};
      input.stats.merge(record.stats);
    }
  }

  Verdict verdict() const override {
    Verdict verdict{.needs = selection_.needs("images as inputs")};
    for (const auto& [tensor, input] : inputs_) {
      const Stats& stats = input.stats;
      const bool raw_pixels = stats.min >= 0 && stats.max > 128 && stats.max <= 255;
      if (!selection_.is_users() && input.rank < 4 && !raw_pixels) continue;
      verdict.needs.clear();
      const double mean = stats.get(Statistic::mean);
      const bool scaled = !selection_.is_users() && magnitude(stats) <= 1.001;
      if (std::abs(mean) <= threshold_ || scaled) continue;
      Finding& finding = verdict.findings.emplace_back(input.start);
      finding.message = fmt::format("{} has a mean of {:.3g}, and runs from {:.3g} to {:.3g}.",
                                    finding.tensor, mean, stats.min, stats.max);
      finding.provisional = input.steps < needed_;
      // Another data set's normalization leaves such a mean, and a Keras model may rescale inside.
      if (std::abs(mean) < 1 || finding.tensor == "inputs") finding.severity = Severity::note;
    }
    return verdict;
  }

 private:
  struct Input {
    Finding start{};
    size_t rank = 0;
    size_t steps = 0;
    Stats stats;
  };

  double threshold_;
  size_t needed_;
  Selection selection_;
  std::map<uint32_t, Input> inputs_;
};

}  // namespace

RuleSpec check_input_images() {
  return {
      .name = "check_input_images",
      .severity = Severity::warning,
      .criterion =
          "The mean of the first batches of images is far from 0, and they do not lie "
          "within -1 to 1. It is a note if the mean does, or for a Keras model.",
      .advice = "Scale the images to 0 to 1, or subtract their mean and divide by their spread.",
      .parameters =
          Selection::with_parameters({{"threshold_mean", "0.2", "how far from 0 the mean may be"},
                                      {"num_steps", "20", "how many batches are judged"}}),
      .create = create_rule<CheckInputImages>};
}

}  // namespace tensortap
