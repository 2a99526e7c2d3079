#include "fact_finder.hpp"

namespace tensortap {

const RunFacts& FactFinder::update(const Step& step, std::span<const Record> records,
                                   const std::vector<TensorInfo>& tensors) {
  facts_.learning_rate_low = facts_.loss_scaled = false;
  facts_.largest_gradient.reset();
  facts_.gradients.assign(tensors.size(), nullptr);
  if (sources_.size() != tensors.size()) link(tensors);
  std::optional<bool> converged;
  for (const Record& record : records) {
    const TensorInfo& info = tensors[record.tensor];
    const std::optional<size_t> source = sources_[record.tensor];
    if (source) facts_.gradients[*source] = &record.stats;
    if (info.role == Role::gradient) {
      const double largest =
          record.stats.finite_count() > 0 ? record.stats.finite(Statistic::abs_max) : 0;
      facts_.largest_gradient = std::max(facts_.largest_gradient.value_or(0), largest);
    } else if (info.role == Role::loss && may_train(step.mode)) {
      const double loss = record.stats.get(Statistic::abs_mean);
      const double first = first_losses_.try_emplace(record.tensor, loss).first->second;
      converged = converged.value_or(true) && loss < first / 100;
    } else if (info.role == Role::learning_rate) {
      if (!rates_.contains(record.tensor)) optimizers_.insert(info.source);
      facts_.learning_rate_low |= is_low(record);
    } else if (info.role == Role::loss_scale) {
      facts_.loss_scaled = record.stats.max != 1 || step.update == Update::skipped;
    }
  }
  facts_.converged = converged.value_or(facts_.converged);
  facts_.optimizers = optimizers_.size();
  return facts_;
}

void FactFinder::link(const std::vector<TensorInfo>& tensors) {
  std::map<std::string_view, size_t> numbers;
  for (const TensorInfo& info : tensors) numbers.emplace(info.name, numbers.size());
  sources_.clear();
  for (const TensorInfo& info : tensors) {
    const auto source = numbers.find(info.source);
    const bool linked = source != numbers.end() && gradient_roles.has(info.role);
    sources_.push_back(linked ? std::optional(source->second) : std::nullopt);
  }
}

bool FactFinder::is_low(const Record& learning_rate) {
  const double rate = learning_rate.stats.max;
  RateHistory& history =
      rates_.try_emplace(learning_rate.tensor, RateHistory{rate, rate}).first->second;
  const bool rising = rate > history.last;
  history = {rate, std::max(history.peak, rate)};
  return rising || rate <= history.peak / 100;
}

}  // namespace tensortap
