#include <fmt/format.h>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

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

  void begin(const Trial& trial, const std::string& /*worker*/) override { trial_ = &trial; }

  void observe(const StepView& view) override {
    for (const Record& record : selection_.of(view)) {
      if (!selection_.is_users() && !holds_tokens(view.info(record), record)) continue;
      // The statistics count zeros. Any other token has to be looked for.
      const bool zero_alone = tokens_ == std::vector<double>{0};
      if (record.stats.count == 0 || (!zero_alone && record.whole == 0)) continue;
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
    const Array array = trial_->tensor(view.info(record).name)
                            .value(view.step.global_step(), Mode::global, view.worker, 0);
    const std::vector<double> values = to_doubles(array.view());
    for (size_t i = 0; i < tokens_.size(); ++i)
      input.counts[i] += std::ranges::count(values, tokens_[i]);
    input.total += std::ssize(values);
  }

  std::vector<double> tokens_;
  std::vector<double> percents_;
  Selection selection_;
  const Trial* trial_ = nullptr;
  std::map<uint32_t, Input> inputs_;
};

}  // namespace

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
