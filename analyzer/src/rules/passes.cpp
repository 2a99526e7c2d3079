#include "passes.hpp"

#include <cmath>
#include <utility>

namespace tensortap {

void Passes::observe(const StepView& view) {
  const Step& step = view.step;
  if (step.mode == Mode::predict) return;
  std::optional<uint32_t>& followed = may_train(step.mode) ? trained_tensor_ : evaluated_tensor_;
  for (const Record& record : selection_.of(view)) {
    const double loss = record.stats.get(Statistic::mean);
    if (!followed) followed = record.tensor;
    if (record.tensor != followed || !std::isfinite(loss)) continue;
    if (may_train(step.mode)) {
      training_.add(loss);
      if (!first_training_loss_) first_training_loss_ = loss;
      continue;
    }
    const int64_t trained = step.counters.trained();
    if (std::exchange(trained_, trained) != trained) {
      passes_.push_back({view.finding(record), loss, training_.count > 0 ? training_.mean : NAN});
      training_ = evaluation_ = {};
    }
    passes_.back().loss = evaluation_.add(loss);
  }
}

}  // namespace tensortap
