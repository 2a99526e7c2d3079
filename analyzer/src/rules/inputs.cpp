// The rules on what the model is given.

#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/selection.hpp"

namespace tensortap {
namespace {

/// An input is taken for images if it has this many axes, or if its values are those of raw pixels.
constexpr size_t image_axes = 4;
constexpr double brightest_pixel = 255;
/// Images that were scaled to -1 to 1 lie within this, with their rounding.
constexpr double scaled_pixel = 1.001;

class CheckInputImages : public Rule {
 public:
  explicit CheckInputImages(const RuleParameters& parameters)
      : threshold_(parameters.number("threshold_mean")),
        needed_(parameters.count("num_steps")),
        selection_(parameters, is_first_input) {}

  void observe(const StepView& view) override {
    for (const Record& record : selection_.of(view)) {
      if (!record.stats.all_finite() || !has_statistics(record)) continue;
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
      const bool raw_pixels =
          stats.min >= 0 && stats.max > brightest_pixel / 2 && stats.max <= brightest_pixel;
      if (!selection_.is_users() && input.rank < image_axes && !raw_pixels) continue;
      verdict.needs.clear();
      const double mean = stats.get(Statistic::mean);
      const bool scaled = !selection_.is_users() && magnitude(stats) <= scaled_pixel;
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

bool holds_tokens(const TensorInfo& info, const Record& record) {
  return is_first_input(info) && (record.dtype == DType::int64 || record.dtype == DType::int32);
}

class NlpSequenceRatio : public Rule {
 public:
  explicit NlpSequenceRatio(const RuleParameters& parameters)
      : tokens_(parameters.numbers("token_values")),
        percents_(parameters.numbers("token_thresholds_percent")),
        selection_(parameters, Roles{Role::input}) {
    if (percents_.size() == 1) percents_.resize(tokens_.size(), percents_[0]);
    if (tokens_.empty() || percents_.size() != tokens_.size())
      throw ConfigError("give one or more token_values, and one percentage for all or for each");
  }

  void observe(const StepView& view) override {
    for (const Record& record : selection_.of(view)) {
      if (!selection_.is_users() && !holds_tokens(view.info(record), record)) continue;
      // The statistics count zeros. Any other token has to be looked for.
      const bool zero_alone = tokens_ == std::vector<double>{0};
      if (!has_statistics(record) || (!zero_alone && record.whole == 0)) continue;
      Input& input = inputs_[record.tensor];
      if (input.total == 0) input = {view.finding(record), std::vector<int64_t>(tokens_.size())};
      if (zero_alone) {
        input.counts[0] += record.stats.zero_count;
        input.total += record.stats.count;
      } else {
        count_tokens(view, record, input);
      }
    }
  }

  Verdict verdict() const override {
    Verdict verdict{.needs = inputs_.empty() ? selection_.needs("tokens as inputs") : ""};
    for (const auto& [tensor, input] : inputs_) {
      for (size_t i = 0; i < tokens_.size(); ++i) {
        const double percent =
            100 * static_cast<double>(input.counts[i]) / static_cast<double>(input.total);
        if (!(percent > percents_[i])) continue;
        Finding& finding = verdict.findings.emplace_back(input.start);
        finding.message =
            fmt::format("Token {} makes up {:.3g}% of {}.", tokens_[i], percent, finding.tensor);
        finding.provisional = true;
      }
    }
    return verdict;
  }

 private:
  struct Input {
    Finding start{};
    std::vector<int64_t> counts;
    int64_t total = 0;
  };

  void count_tokens(const StepView& view, const Record& record, Input& input) const {
    const std::vector<double> values = to_doubles(view.first_part(record).view());
    for (size_t i = 0; i < tokens_.size(); ++i)
      input.counts[i] += std::ranges::count(values, tokens_[i]);
    input.total += std::ssize(values);
  }

  std::vector<double> tokens_;
  std::vector<double> percents_;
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

RuleSpec nlp_sequence_ratio() {
  return {.name = "nlp_sequence_ratio",
          .severity = Severity::note,
          .criterion =
              "A token makes up too much of the input. Tokens other than 0 need the "
              "collection inputs.",
          .advice =
              "If it is padding, batch sequences of like length. If it stands for unknown "
              "words, check the tokenizer.",
          .parameters = Selection::with_parameters(
              {{"token_values", "0", "the tokens"},
               {"token_thresholds_percent", "50", "the most that each may make up"}}),
          .create = create_rule<NlpSequenceRatio>};
}

}  // namespace tensortap
