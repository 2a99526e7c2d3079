#include <tensortap/step_reader.hpp>

#include "read/step_cursor.hpp"

namespace tensortap {

StepReader::StepReader(const Trial& trial, const std::string& worker)
    : data_(trial.data_), cursor_(std::make_unique<StepCursor>(data_->first(worker))) {}

StepReader::StepReader() : cursor_(std::make_unique<StepCursor>()) {}

StepReader::~StepReader() = default;
StepReader::StepReader(StepReader&&) noexcept = default;
StepReader& StepReader::operator=(StepReader&&) noexcept = default;

bool StepReader::next() {
  WorkerLog& worker = cursor_->worker();
  const std::optional<Stretch> rest = steps_after(worker, last_);
  if (!rest) {
    cursor_->let_go();
    return false;
  }
  if (cursor_->move_to(worker, *rest)) {
    if (const auto later = steps_after(worker, rest->steps().back().global_step()))
      cursor_->prefetch(*later);
  }
  last_ = step().global_step();
  return true;
}

bool StepReader::seek(int64_t number, Mode mode) {
  WorkerLog& worker = cursor_->worker();
  worker.require_intact();
  const std::optional<Stretch> found = worker.find(number, mode);
  if (!found) return false;
  cursor_->move_to(worker, *found);
  last_ = step().global_step();
  return true;
}

std::vector<Step> StepReader::saved_steps() const {
  cursor_->worker().require_intact();
  std::vector<Step> steps;
  for (const Stretch& stretch : cursor_->worker().stretches())
    steps.insert(steps.end(), stretch.steps().begin(), stretch.steps().end());
  return steps;
}

const std::string& StepReader::worker() const { return cursor_->worker().name(); }

const Step& StepReader::step() const { return cursor_->step(); }

std::span<const Record> StepReader::records() const { return cursor_->records(); }

std::span<const Record> StepReader::imported() const { return cursor_->imported(); }

Shape StepReader::shape(const Record& record) const { return cursor_->segment().shape(record); }

std::span<const double> StepReader::measurement(const Record& record, MeasurementKind kind) const {
  return cursor_->measurement(record, kind);
}

double StepReader::progress() const {
  const int64_t steps = cursor_->worker().counters()[Mode::global];
  return steps > 0 ? static_cast<double>(last_ + 1) / static_cast<double>(steps) : 1;
}

}  // namespace tensortap
