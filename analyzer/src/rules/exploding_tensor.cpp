#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/selection.hpp"
#include "non_finite.hpp"

namespace tensortap {
namespace {

/// A loss scaler halves its scale at each overflow, so by this many in a row it has had its chance.
constexpr int most_scaled_overflows = 30;
/// This many are enough if the scale has come down to 1, or if no step has ever gone through.
constexpr int many_scaled_overflows = 12;

class ExplodingTensor : public Rule {
 public:
  explicit ExplodingTensor(const RuleParameters& parameters)
      : only_nan_(parameters.flag("only_nan")), selection_(parameters, ~Roles{}) {}

  void observe(const StepView& view) override {
    if (!findings_.empty()) return look_for_spoilt_buffer(view);
    evaluated_ |= !selection_.of(view).empty();
    const Record* overflow = view.run.all_finite ? nullptr : look_for_fault(view);
    for (const Record& buffer : view.of(Role::buffer))
      state_of(histories_, buffer).was_finite |= buffer.stats.all_finite();
    if (!view.run.largest_gradient || !findings_.empty()) return;
    gradients_were_finite_ =
        std::ranges::all_of(view.of(Role::gradient), &Stats::all_finite, &Record::stats);
    count_overflows(view, overflow);
  }

  Verdict verdict() const override {
    if (findings_.empty() && !any_step_went_through_ && overflows_ >= many_scaled_overflows) {
      Finding finding = collapse();
      finding.provisional = true;
      return {{finding}};
    }
    return {findings_, evaluated_ ? "" : selection_.needs("any tensor")};
  }

 private:
  enum class Sign : uint8_t { none, new_mask, scaled_overflow, fault };
  /// What a tensor held in the steps that went well.
  struct History {
    bool was_finite = false;
    bool had_infinity = false;
  };

  /// Returns the first gradient that overflowed under a loss scale, if any.
  const Record* look_for_fault(const StepView& view) {
    const Record* suspect = nullptr;
    const Record* overflow = nullptr;
    for (const Record& record : selection_.of(view)) {
      const Sign sign = sign_of(view, record);
      if (sign == Sign::fault) {
        blame(view, suspect != nullptr ? *suspect : record);
        break;
      }
      state_of(histories_, record).had_infinity |= record.stats.inf_count() > 0;
      if (sign == Sign::scaled_overflow && overflow == nullptr) overflow = &record;
      if (sign == Sign::new_mask && suspect == nullptr) suspect = &record;
      // A layer that comes out finite has absorbed the mask, as softmax does.
      if (view.info(record).role == Role::layer_output && record.stats.all_finite())
        suspect = nullptr;
    }
    return overflow;
  }

  Sign sign_of(const StepView& view, const Record& record) {
    const Stats& stats = record.stats;
    if (stats.nan_count == 0 && (only_nan_ || stats.inf_count() == 0)) return Sign::none;
    if (selection_.is_users()) return Sign::fault;
    const Role role = view.info(record).role;
    if (gradient_roles.has(role) && view.run.loss_scaled) return Sign::scaled_overflow;
    if (stats.nan_count > 0) return Sign::fault;
    // Masks hold -inf, and running minima and best-so-far values start out infinite.
    const History& history = state_of(histories_, record);
    if (role == Role::scalar || role == Role::metric) return Sign::none;
    if (role == Role::buffer && (!history.was_finite || history.had_infinity)) return Sign::none;
    if (!activation_roles.has(role) || stats.positive_inf_count > 0) return Sign::fault;
    return history.had_infinity ? Sign::none : Sign::new_mask;
  }

  void count_overflows(const StepView& view, const Record* overflow) {
    if (overflow == nullptr) {
      overflows_ = 0;
      any_step_went_through_ = true;
      return;
    }
    last_overflow_ = describe_non_finite(view, *overflow);
    if (overflows_++ == 0) first_overflow_ = last_overflow_;
    const auto unscaled = [](const Record& scale) { return scale.stats.max <= 1; };
    const bool exhausted = std::ranges::any_of(view.of(Role::loss_scale), unscaled);
    if (overflows_ >= (exhausted ? many_scaled_overflows : most_scaled_overflows))
      findings_ = {collapse()};
  }

  Finding collapse() const {
    Finding finding = first_overflow_;
    finding.message += fmt::format(
        " Gradients then overflow at {} saved steps in a row, and the loss scale collapses.",
        overflows_);
    finding.advice =
        "A smaller scale does not help, so run this layer in float32, or use bfloat16.";
    return finding;
  }

  void blame(const StepView& view, const Record& record) {
    const TensorInfo& info = view.info(record);
    const bool updated = Roles{Role::weight, Role::bias, Role::optimizer_variable}.has(info.role);
    if (updated && overflows_ > 0) {
      findings_.emplace_back(last_overflow_).message +=
          " The update was not skipped, and spoilt " + info.name + ".";
      return;
    }
    Finding& finding =
        findings_.emplace_back(gradient_roles.has(info.role) ? describe_backward_fault(view, record)
                                                             : describe_non_finite(view, record));
    if (updated && gradients_were_finite_) {
      finding.message += " Its last saved gradient was finite, which points to the update.";
      finding.advice =
          "Look for an epsilon that rounds to zero, as Adam's does in float16, and for "
          "a learning rate that is far too high.";
    }
  }

  /// A spoilt running statistic outlives the bad step, even if the update was skipped.
  void look_for_spoilt_buffer(const StepView& view) {
    if (findings_.size() > 1 || selection_.is_users()) return;
    for (const Record& buffer : view.of(Role::buffer)) {
      if (!state_of(histories_, buffer).was_finite || sign_of(view, buffer) != Sign::fault ||
          view.info(buffer).name == findings_[0].tensor) {
        continue;
      }
      findings_.push_back(
          view.finding(buffer, fmt::format("It spoilt {}, which now has {}.",
                                           view.info(buffer).name, damage_of(buffer.stats))));
      return;
    }
  }

  bool only_nan_;
  Selection selection_;
  bool evaluated_ = false;
  /// By tensor.
  std::vector<History> histories_;
  bool gradients_were_finite_ = false;
  bool any_step_went_through_ = false;
  int overflows_ = 0;
  Finding first_overflow_{};
  Finding last_overflow_{};
  std::vector<Finding> findings_;
};

}  // namespace

RuleSpec exploding_tensor() {
  return {.name = "exploding_tensor",
          .severity = Severity::error,
          .criterion =
              "A NaN or an infinity appears, or gradients keep overflowing under a loss "
              "scale. What produced it is named, and not what passed it on.",
          .advice =
              "Look at what produced this tensor, for a log, root, division or exponential out of "
              "range.",
          .parameters = Selection::with_parameters({{"only_nan", "false", "pass over infinities"}}),
          .create = create_rule<ExplodingTensor>};
}

}  // namespace tensortap
