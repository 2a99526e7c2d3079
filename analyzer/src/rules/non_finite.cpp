#include "non_finite.hpp"

#include <fmt/format.h>

namespace tensortap {
namespace {

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

/// These only multiply, add or choose, so their backward passes make no NaN of finite numbers.
bool is_harmless(const TensorInfo& layer) {
  static const Pattern harmless(
      R"((?i)^(linear|dense|addmm|matmul|conv\w*|embedding|(leaky_?)?relu_?|sigmoid|tanh|gelu|silu|\w*pool\w*|dropout\w*|flatten|identity|sequential)$)");
  return harmless.matches(layer.operation);
}

/// The layer whose output's gradient was the last finite one before `gradient`. Of modules that
/// return the same tensor, it is the innermost.
const Record* last_finite_layer(const StepView& view, const Record& gradient) {
  const Record* layer = nullptr;
  for (const Record& earlier : view.of(Role::activation_gradient)) {
    const Record* source = view.source_of(earlier);
    if (&earlier >= &gradient) break;
    if (source == nullptr || view.info(*source).role != Role::layer_output) continue;
    if (layer == nullptr || source < layer || source->stats.checksum != layer->stats.checksum)
      layer = source;
  }
  return layer;
}

}  // namespace

std::string damage_of(const Stats& stats) {
  std::string text = stats.nan_count > 0 ? counted(stats.nan_count, "NaN", "NaNs") : "";
  if (stats.nan_count > 0 && stats.inf_count() > 0) text += " and ";
  if (stats.inf_count() > 0) text += counted(stats.inf_count(), "infinity", "infinities");
  return text + " in " + counted(stats.count, "element", "elements");
}

Finding describe_non_finite(const StepView& view, const Record& record) {
  const TensorInfo& info = view.info(record);
  Finding finding =
      view.finding(record, fmt::format("{} has {}, and is the first saved tensor to go bad.",
                                       info.name, damage_of(record.stats)));
  if (view.run.unbroken_since == view.step.global_step() && view.run.unbroken_since > 0)
    finding.message += " The step before was not saved, so it may have begun earlier.";
  const Record* before = view.before(record);
  if (info.role == Role::input) {
    finding.message += " It came in with the batch.";
    finding.from_outside = true;
    finding.advice =
        "Check the data and its preprocessing. The flight recorder can keep the batch.";
  } else if (info.role == Role::weight || info.role == Role::bias) {
    if (view.step.global_step() > 0 || !may_train(view.step.mode)) return finding;
    finding.message += " It was so before training began.";
    finding.advice = "Check its initialization, and the checkpoint: torch.empty holds anything.";
  } else if (before != nullptr && before->stats.all_finite() && before->stats.count > 0 &&
             (activation_roles | Roles{Role::activation_gradient, Role::loss})
                 .has(view.info(*before).role)) {
    finding.message += fmt::format(" Just before it, {} lay between {:.3g} and {:.3g}.",
                                   view.info(*before).name, before->stats.min, before->stats.max);
  }
  return finding;
}

Finding describe_backward_fault(const StepView& view, const Record& gradient) {
  Finding finding = describe_non_finite(view, gradient);
  const Record* layer = last_finite_layer(view, gradient);
  if (layer == nullptr && view.of(Role::loss).empty()) {
    finding.message += " No loss was saved, so it may have begun in the loss.";
    finding.advice =
        "Pass the loss to record_loss, and look in it for a log or a division at zero.";
    return finding;
  }
  finding.advice =
      "It arose in the backward pass. Look for a root, power, log or norm at zero, and for an "
      "overflow in the branch that `where` discards.";
  if (layer == nullptr) return finding;
  const TensorInfo& info = view.info(*layer);
  if (is_harmless(info)) {
    finding.message += fmt::format(
        " It arose in the backward pass of an operation that is no "
        "layer, on the way to {}.",
        info.name);
    return finding;
  }
  finding.message =
      fmt::format("The backward pass of {} ({}) was given a finite gradient, and left {} with {}.",
                  info.name, info.operation, finding.tensor, damage_of(gradient.stats));
  finding.tensor = info.name;
  return finding;
}

}  // namespace tensortap
