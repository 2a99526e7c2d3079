// The rules that hold one statistic of each tensor to a band.

#include <fmt/format.h>

#include "builtin.hpp"
#include "detectors/band.hpp"

namespace tensortap {
namespace {

class AllZero : public BandRule {
 public:
  explicit AllZero(const RuleParameters& given)
      : BandRule({given, should_not_be_zero},
                 {.most = std::nextafter(given.percentage("threshold"), -1),
                  .steps = given.count("num_steps"),
                  .fewest_steps = 3},
                 "health at 3 training steps") {}

 private:
  /// Biases and buffers are often zero by design.
  static bool should_not_be_zero(const TensorInfo& info) {
    return is_first_input(info) || is_weight_gradient(info) ||
           Roles{Role::weight, Role::layer_output, Role::output, Role::custom}.has(info.role);
  }

  Measure measure(const StepView& view, const Record& record) override {
    if (!tensors_.is_users()) {
      if (record.stats.count == 1 || record.is(Record::frozen) || !is_floating(record.dtype))
        return std::nullopt;
      // A sparse gradient may leave the shards that were saved at zero.
      if (record.is(Record::sharded) && view.job.lacks_shards(record)) return std::nullopt;
      // A layer that starts at zero, and all that it feeds, stays so until training moves it.
      if (!may_train(view.step.mode) &&
          !Roles{Role::input, Role::custom}.has(view.info(record).role))
        return std::nullopt;
    }
    return static_cast<double>(record.stats.zero_count) / static_cast<double>(record.stats.count);
  }

  /// Whether it is a further output of a layer whose first output varies. T5's cross-attention, for
  /// one, also returns a position bias of zeros.
  static bool is_extra(const StepView& view, const Record& record) {
    const std::string& name = view.info(record).name;
    const size_t index = name.rfind("_output_");
    if (index == std::string::npos) return false;
    const std::string_view layer(name.data(), index);
    for (const Record* other = view.before(record);
         other != nullptr && view.info(*other).name.starts_with(layer);
         other = view.before(*other)) {
      if (view.info(*other).name.substr(index) == "_output_0")
        return other->stats.min < other->stats.max;
    }
    return false;
  }

  Reason excuse(const StepView& view, const Record& record, double /*share*/) const override {
    if (view.state(record).routed) return excused::routed;
    if (!band_.was_inside(record))
      return is_extra(view, record) ? excused::constant_extra : nullptr;
    // A hinge loss that has reached zero leaves no gradient.
    return view.run.converged && view.info(record).role == Role::gradient ? excused::converged
                                                                          : nullptr;
  }

  void describe(const Streak& streak, Finding& finding) const override {
    finding.message = fmt::format("{} is {:.4g}% zeros, for {} saved steps in a row.",
                                  finding.tensor, 100 * streak.value, streak.length);
    const TensorInfo& info = trial_->tensors()[streak.tensor];
    if (info.role == Role::input) {
      finding.advice = "Check the data pipeline.";
    } else if (info.role == Role::gradient) {
      finding.advice =
          "Check that the loss depends on this layer, and that the layer's input is not zero.";
    } else if (info.role == Role::weight) {
      finding.advice = "Give it a random initialization, and check that it gets a gradient.";
    } else if (activation_of(info.operation) == Activation::relu) {
      finding.advice =
          "This ReLU is dead: look for a very negative bias, or a learning rate that is too high.";
    }
  }
};

class VanishingGradient : public BandRule {
 public:
  explicit VanishingGradient(const RuleParameters& given)
      : BandRule({given, is_weight_gradient},
                 {.least = given.number("threshold"),
                  .steps = given.count("num_steps"),
                  .fewest_steps = 3},
                 "gradients at 3 steps") {}

 private:
  /// Zeros are left out: most of an embedding's gradient is zeros, and all_zero judges the rest.
  Measure measure(const StepView& view, const Record& record) override {
    if (!record.stats.all_finite()) return std::nullopt;
    const auto nonzero = static_cast<double>(record.stats.count - record.stats.zero_count);
    const double scale = gradient_roles.has(view.info(record).role) ? view.run.gradient_scale : 1;
    return nonzero > 0 ? record.stats.l1 / nonzero / scale : INFINITY;
  }

  Reason excuse(const StepView& view, const Record& record, double mean) const override {
    if (view.run.converged && band_.was_inside(record)) return excused::converged;
    // Behind a layer that starts at zero, a gradient is tiny but grows during the warm-up.
    const Streak* so_far = band_.current(record.tensor);
    const Record* weight = view.source_of(record);
    const bool warms_up = so_far != nullptr && mean > so_far->value &&
                          rate_of(view, weight != nullptr ? *weight : record) == Rate::low;
    return warms_up ? excused::low_rate : nullptr;
  }

  void describe(const Streak& streak, Finding& finding) const override {
    finding.message =
        fmt::format("{} has a mean magnitude of {:.2g}, and stays under {:g} for {} saved steps.",
                    finding.tensor, streak.value, band_.terms().least, streak.length);
    if (model_has(Activation::sigmoid) || model_has(Activation::tanh))
      finding.advice =
          "The model's sigmoid or tanh layers shrink gradients: try normalization or residual "
          "connections.";
  }
};

class TensorVariance : public BandRule {
 public:
  explicit TensorVariance(const RuleParameters& given)
      : BandRule(
            {given, Roles{Role::weight}},
            {.least = given.number("min_threshold"),
             .most = given.text("max_threshold").empty() ? INFINITY : given.number("max_threshold"),
             .steps = given.count("num_steps")},
            "weights, and min_threshold or max_threshold") {
    if (band_.terms().least > band_.terms().most)
      throw ConfigError("min_threshold is over max_threshold");
  }

 private:
  bool judges(const StepView& /*view*/) override {
    return !band_.contains(0) || !band_.contains(INFINITY);
  }

  Measure measure(const StepView& /*view*/, const Record& record) override {
    return record.stats.count < 2 ? std::nullopt : Measure(record.stats.get(Statistic::variance));
  }

  void describe(const Streak& streak, Finding& finding) const override {
    finding.message =
        fmt::format("{} has a variance of {:.3g}, outside {:g} to {:g}.", finding.tensor,
                    streak.value, band_.terms().least, band_.terms().most);
  }
};

/// Its series is a variance over that of the tensor before.
class PoorWeightInitialization : public BandRule {
 public:
  explicit PoorWeightInitialization(const RuleParameters& given)
      : BandRule(
            {given, Roles{Role::input, Role::layer_output}},
            {.least = 1 / given.number("threshold"), .most = given.number("threshold"), .steps = 2},
            "layers in the first steps"),
        steps_(static_cast<int64_t>(given.count("steps"))) {}

 private:
  /// Inside this band a variance does no harm, however it came about. Healthy networks have steps
  /// of a hundredfold, after an embedding or a pooling layer.
  static constexpr double least_harmless = 1e-4;
  static constexpr double most_harmless = 100;

  bool judges(const StepView& view) override {
    before_ = 0;
    return may_train(view.step.mode) && view.step.mode_step() < steps_;
  }

  Measure measure(const StepView& view, const Record& record) override {
    const double variance = record.stats.get(Statistic::variance);
    if (!(variance > 0) || (!tensors_.is_users() && !shows_gain(view, record))) return std::nullopt;
    const double before = std::exchange(before_, variance);
    if (before == 0) return std::nullopt;
    const bool harmless =
        !tensors_.is_users() && variance > least_harmless && variance < most_harmless;
    return harmless ? 1 : variance / before;
  }

  /// The model's input and the inputs of its activations show each layer's gain.
  static bool shows_gain(const StepView& view, const Record& record) {
    const TensorInfo& info = view.info(record);
    if (info.role == Role::input) return is_first_input(info) && is_floating(record.dtype);
    if (activation_of(info.operation) != Activation::none) return false;
    return info.activation() != Activation::none ||
           (&record != &view.records.back() &&
            activation_of(view.info(*(&record + 1)).operation) != Activation::none);
  }

  void describe(const Streak& streak, Finding& finding) const override {
    if (!streak.from_start) return;  // What begins later is the doing of training.
    finding.last_step = std::min(finding.last_step, finding.step.global_step() + steps_);
    finding.message =
        fmt::format("At the start, the variance changes by a factor of {:.3g} on the way into {}.",
                    streak.value, finding.tensor);
  }

  int64_t steps_;
  double before_ = 0;
};

/// Its series is 1 where a backward pass added to a gradient that an update had used, or else 0.
class GradientsNotCleared : public BandRule {
 public:
  explicit GradientsNotCleared(const RuleParameters& given)
      : BandRule({"", [](const TensorInfo& info) { return info.role == Role::gradient; }},
                 {.most = 0, .steps = given.count("num_steps"), .fewest_steps = 2},
                 "weights and gradients at 3 steps in a row") {}

 private:
  /// The last step with this gradient, and the parameter's checksum there.
  struct Seen {
    int64_t step = -1;
    uint64_t checksum = 0;
  };

  Measure measure(const StepView& view, const Record& gradient) override {
    const Record* parameter = view.source_of(gradient);
    if (parameter == nullptr) return std::nullopt;
    const Seen before = std::exchange(state_of(seen_, gradient),
                                      {view.step.global_step(), parameter->stats.checksum});
    // Adding up gradients is right until an update uses them. Across steps that were not saved,
    // that cannot be told.
    if (before.step < view.run.unbroken_since) return std::nullopt;
    if (!gradient.is(Record::accumulated)) return 0;
    return parameter->stats.checksum == before.checksum ? std::nullopt : Measure(1);
  }

  void describe(const Streak& streak, Finding& finding) const override {
    finding.message = fmt::format(
        "{} still holds what the last update used when this step's backward pass begins, and "
        "does so after {} updates in a row.",
        finding.tensor, streak.length);
  }

  std::vector<Seen> seen_;
};

}  // namespace

RuleSpec all_zero() {
  return {.name = "all_zero",
          .severity = Severity::warning,
          .criterion =
              "The share of zeros in a weight, its gradient, the input, a layer's output "
              "or a custom tensor stays at or over the threshold.",
          .advice = "Look at what produces it: a mask, a scale or an input of zeros.",
          .parameters =
              Selection::with_parameters({{"threshold", "100", "the share of zeros, in percent"},
                                          {"num_steps", "10", "saved steps in a row"}}),
          .create = create_rule<AllZero>};
}

RuleSpec vanishing_gradient() {
  return {.name = "vanishing_gradient",
          .severity = Severity::warning,
          .criterion =
              "The mean magnitude of the nonzero elements of a weight's gradient stays "
              "under the threshold.",
          .advice =
              "Look for the layer between this one and the loss at which gradients shrink, and try "
              "a larger initialization there.",
          .parameters =
              Selection::with_parameters({{"threshold", "1e-7", "the least healthy mean magnitude"},
                                          {"num_steps", "10", "saved steps in a row"}}),
          .create = create_rule<VanishingGradient>};
}

RuleSpec tensor_variance() {
  return {.name = "tensor_variance",
          .severity = Severity::warning,
          .criterion = "A weight's variance leaves the band that you give.",
          .advice = "Check the tensor's initialization, the learning rate and the weight decay.",
          .parameters = Selection::with_parameters({{"min_threshold", "0", "the least variance"},
                                                    {"max_threshold", "", "the most"},
                                                    {"num_steps", "1", "saved steps in a row"}}),
          .create = create_rule<TensorVariance>};
}

RuleSpec poor_weight_initialization() {
  return {.name = "poor_weight_initialization",
          .severity = Severity::warning,
          .criterion =
              "From the first step on, the variance of an activation's input differs from "
              "that of the one before by more than the threshold, and lies outside 0.0001 "
              "to 100.",
          .advice =
              "Scale the layer's initial weights by its fan-in, as the Kaiming and Xavier "
              "schemes do.",
          .parameters = Selection::with_parameters(
              {{"threshold", "10", "the most that it may grow or shrink"},
               {"steps", "10", "how many first steps are judged"}}),
          .create = create_rule<PoorWeightInitialization>};
}

RuleSpec gradients_not_cleared() {
  return {
      .name = "gradients_not_cleared",
      .severity = Severity::error,
      .criterion = "A backward pass adds to a gradient that an update has already used.",
      .advice = "Call zero_grad() on each optimizer between its update and the next backward pass.",
      .parameters = {{"num_steps", "3", "updates in a row"}},
      .create = create_rule<GradientsNotCleared>};
}

}  // namespace tensortap
