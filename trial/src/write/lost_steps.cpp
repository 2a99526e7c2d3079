#include "write/lost_steps.hpp"

#include <tensortap/error.hpp>

#include "format/catalog.hpp"

namespace tensortap {

void Gaps::fail(std::string cause) {
  cause_ = std::move(cause);
  if (!first_cause_.empty()) return;
  first_cause_ = cause_;
  warn(cause_ + "; training goes on, and the trial will have a gap");
}

void Gaps::extend(std::optional<Note>& gap, const Step& step) const {
  if (!gap || step.global_step() < gap->counters[Mode::global]) {
    const int64_t last = gap ? gap->last_step : 0;
    gap = {Note::Kind::gap, cause_, step.mode, step.counters, last};
  }
  gap->last_step = std::max(gap->last_step, step.global_step());
}

void Gaps::lose_values(const Step& step) {
  extend(values_, step);
  values_over_ = false;
}

bool Gaps::values_due() const {
  if (!values_ || values_->last_step <= values_recorded_) return false;
  return values_over_ ||
         values_->last_step - values_recorded_ > values_recorded_ - values_->counters[Mode::global];
}

std::string Gaps::lines() const {
  return (records_ ? catalog_line::note(*records_) : "") +
         (values_ && values_due() ? catalog_line::note(*values_) : "");
}

void Gaps::recorded() {
  records_.reset();
  if (values_ && values_due()) values_recorded_ = values_->last_step;
  if (!values_over_) return;
  values_.reset();
  values_recorded_ = -1;
}

}  // namespace tensortap
