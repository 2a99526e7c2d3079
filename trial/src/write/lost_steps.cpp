#include "write/lost_steps.hpp"

#include <tensortap/error.hpp>

#include "format/catalog.hpp"

namespace tensortap {
namespace {

void extend(std::optional<Note>& gap, const Step& step, const std::string& cause) {
  if (!gap || step.global_step() < gap->counters[Mode::global]) {
    const int64_t last = gap ? gap->last_step : 0;
    gap = {Note::Kind::gap, cause, step.mode, step.counters, last};
  }
  gap->last_step = std::max(gap->last_step, step.global_step());
}

}  // namespace

void LostSteps::fail(std::string cause) {
  cause_ = std::move(cause);
  warn_once(cause_);
}

void LostSteps::warn_once(const std::string& cause) {
  if (!first_cause_.empty() || cause.empty()) return;
  first_cause_ = cause;
  warn(cause + "; training goes on, and the trial will have a gap");
}

void LostSteps::lose_records(const Step& step) { extend(records_, step, cause_); }

void LostSteps::lose(Lasting what, const Step& step, const std::string& cause) {
  warn_once(cause);
  LastingGap& gap = lasting_.at(static_cast<size_t>(what));
  extend(gap.note, step, cause);
  gap.over = false;
}

const Note* LostSteps::LastingGap::due() const {
  if (!note || note->last_step <= recorded) return nullptr;
  const bool doubled = note->last_step - recorded > recorded - note->counters[Mode::global];
  return over || doubled ? &*note : nullptr;
}

std::string LostSteps::lines() const {
  std::string lines = records_ ? catalog_line::note(*records_) : "";
  for (const LastingGap& gap : lasting_) {
    if (const Note* note = gap.due()) lines += catalog_line::note(*note);
  }
  return lines;
}

void LostSteps::recorded() {
  records_.reset();
  for (LastingGap& gap : lasting_) {
    if (const Note* note = gap.due()) gap.recorded = note->last_step;
    if (gap.over) gap = {};
  }
}

}  // namespace tensortap
