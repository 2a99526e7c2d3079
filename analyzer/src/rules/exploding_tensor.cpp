#include <fmt/format.h>

#include "builtin.hpp"
#include "selection.hpp"

namespace tensortap {
namespace {

constexpr Roles activation_roles{Role::input, Role::output, Role::layer_input, Role::layer_output};

/// A loss scaler halves its scale at each overflow, so by this many in a row it has had its chance.
constexpr int most_scaled_overflows = 30;

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string damage_of(const Stats& stats) {
  std::string text = stats.nan_count > 0 ? counted(stats.nan_count, "NaN", "NaNs") : "";
  if (stats.nan_count > 0 && stats.inf_count() > 0) text += " and ";
  if (stats.inf_count() > 0) text += counted(stats.inf_count(), "infinity", "infinities");
  return text + " in " + counted(stats.count, "element", "elements");
}

class ExplodingTensor : public Rule {
 public:
  explicit ExplodingTensor(const RuleParameters& parameters)
      : only_nan_(parameters.flag("only_nan")),
        selection_(parameters, [](const TensorInfo&) { return true; }) {}

  void observe(const StepView& view) override {
    if (finding_) return;
    histories_.resize(view.tensors.size());
    const Record* suspect = nullptr;
    const Record* overflow = nullptr;
    for (const Record& record : view.records) {
      if (!selection_.has(view, record)) continue;
      evaluated_ = true;
      const Role role = view.info(record).role;
      const Sign sign = sign_of(view, record);
      if (sign == Sign::fault) return blame(view, suspect != nullptr ? *suspect : record);
      if (sign == Sign::scaled_overflow && overflow == nullptr) overflow = &record;
      if (sign == Sign::new_mask && suspect == nullptr) suspect = &record;
      // A layer that comes out finite has absorbed the mask, as softmax does.
      if (role == Role::layer_output && record.stats.all_finite()) suspect = nullptr;
    }
    remember(view, overflow);
  }

  Verdict verdict() const override {
    if (finding_) return {{*finding_}};
    return {.needs = evaluated_ ? "" : selection_.needs("any tensor")};
  }

 private:
  enum class Sign : uint8_t { none, new_mask, scaled_overflow, fault };
  /// What a tensor held in the steps that went well.
  struct History {
    bool seen = false;
    bool had_infinity = false;
    bool gradient_was_finite = false;
  };

  Sign sign_of(const StepView& view, const Record& record) const {
    const Stats& stats = record.stats;
    if (stats.nan_count == 0 && (only_nan_ || stats.inf_count() == 0)) return Sign::none;
    if (selection_.is_users()) return Sign::fault;
    const Role role = view.info(record).role;
    if (gradient_roles.has(role) && view.facts.loss_scaled) return Sign::scaled_overflow;
    if (stats.nan_count > 0) return Sign::fault;
    // Masks hold -inf, and running minima and best-so-far values start out infinite.
    const History& history = histories_[record.tensor];
    if (role == Role::scalar || role == Role::metric) return Sign::none;
    if (role == Role::buffer && (!history.seen || history.had_infinity)) return Sign::none;
    if (!activation_roles.has(role) || stats.positive_inf_count > 0) return Sign::fault;
    return history.had_infinity ? Sign::none : Sign::new_mask;
  }

  void remember(const StepView& view, const Record* overflow) {
    for (const Record& record : view.records) {
      History& history = histories_[record.tensor];
      const Stats* gradient = view.facts.gradients[record.tensor];
      history = {true, history.had_infinity || record.stats.inf_count() > 0,
                 gradient != nullptr && gradient->all_finite()};
    }
    if (overflow == nullptr) {
      if (view.facts.largest_gradient) overflows_ = 0;
      return;
    }
    last_overflow_ = describe(view, *overflow);
    if (overflows_++ == 0) first_overflow_ = last_overflow_;
    if (overflows_ < most_scaled_overflows) return;
    finding_ = first_overflow_;
    finding_->message +=
        fmt::format(" Gradients then overflow at {} saved steps in a row, whatever the loss scale.",
                    overflows_);
  }

  void blame(const StepView& view, const Record& record) {
    const bool parameter =
        Roles{Role::weight, Role::bias, Role::optimizer_variable}.has(view.info(record).role);
    finding_ = describe(view, record);
    if (parameter && overflows_ > 0) {
      finding_ = last_overflow_;
      finding_->message +=
          " The update was not skipped, and spoilt " + view.info(record).name + ".";
    }
  }

  Finding describe(const StepView& view, const Record& record) const {
    const TensorInfo& info = view.info(record);
    std::string message = fmt::format("{} has {}, and is the first tensor to have any.", info.name,
                                      damage_of(record.stats));
    const Record* before = &record == view.records.data() ? nullptr : &record - 1;
    if (info.role == Role::input) {
      message += " It came in with the batch.";
    } else if (info.role == Role::weight || info.role == Role::bias) {
      if (view.step.global_step() == 0 && may_train(view.step.mode))
        message += " It was so before training began.";
      if (histories_[record.tensor].gradient_was_finite)
        message += " Its last saved gradient was finite, which points to the update.";
    } else if (before != nullptr && before->stats.all_finite() && before->stats.count > 0 &&
               (activation_roles | Roles{Role::activation_gradient, Role::loss})
                   .has(view.info(*before).role)) {
      message += fmt::format(" Just before it, {} lay between {:.3g} and {:.3g}.",
                             view.info(*before).name, before->stats.min, before->stats.max);
    }
    return view.finding(record, message);
  }

  bool only_nan_;
  Selection selection_;
  bool evaluated_ = false;
  /// By tensor.
  std::vector<History> histories_;
  int overflows_ = 0;
  Finding first_overflow_{};
  Finding last_overflow_{};
  std::optional<Finding> finding_;
};

}  // namespace

RuleSpec exploding_tensor() {
  return {"exploding_tensor",
          Severity::error,
          "A NaN or an infinity appears. The first tensor in order of execution is named.",
          "Look at what produced this tensor: the data, a log, root or division out of range, or "
          "growth from a learning rate that is too high.",
          Selection::with_parameters({{"only_nan", "false", "pass over infinities"}}),
          create_rule<ExplodingTensor>};
}

}  // namespace tensortap
