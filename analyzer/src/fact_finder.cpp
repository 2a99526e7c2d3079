#include "fact_finder.hpp"

#include <cmath>
#include <utility>

namespace tensortap {
namespace {

double norm_of(const auto& records) {
  double squares = 0;
  for (const Record& record : records)
    squares += mean_square(record.stats) * static_cast<double>(record.stats.finite_count());
  return std::sqrt(squares);
}

}  // namespace

FactFinder::FactFinder(const Trial& trial, const std::string& worker)
    : worker_(worker), reader_(trial, worker), tensors_(trial.tensors()) {}

std::optional<StepView> FactFinder::next() {
  if (!reader_.next()) return std::nullopt;
  const StepView view{reader_.step(), reader_.records(), tensors_, facts_,
                      layout_,        reader_,           worker_};
  if (!std::ranges::equal(view.records, laid_out_, {}, &Record::tensor)) lay_out(view.records);
  const int64_t step = view.step.global_step();
  if (std::exchange(last_step_, step) != step - 1) facts_.unbroken_since = step;
  facts_.all_finite = std::ranges::all_of(view.records, &Stats::all_finite, &Record::stats);
  measure_parameters(view);
  follow_training(view);
  return view;
}

void FactFinder::lay_out(std::span<const Record> records) {
  if (sources_.size() != tensors_.size()) link_gradients();
  ++layout_.serial;
  for (std::vector<uint32_t>& rows : layout_.rows_by_role) rows.clear();
  laid_out_.clear();
  std::vector<int32_t> row_of(tensors_.size(), -1);
  for (const Record& record : records) {
    const auto row = static_cast<int32_t>(laid_out_.size());
    row_of[record.tensor] = row;
    layout_.rows_by_role.at(static_cast<size_t>(tensors_[record.tensor].role)).push_back(row);
    laid_out_.push_back(record.tensor);
  }
  layout_.gradient_rows.assign(records.size(), -1);
  layout_.source_rows.assign(records.size(), -1);
  for (const uint32_t tensor : laid_out_) {
    const std::optional<uint32_t> source = sources_[tensor];
    if (!source || row_of[*source] < 0) continue;
    layout_.source_rows[row_of[tensor]] = row_of[*source];
    layout_.gradient_rows[row_of[*source]] = row_of[tensor];
  }
}

void FactFinder::link_gradients() {
  std::map<std::string_view, uint32_t> numbers;
  for (const TensorInfo& info : tensors_) numbers.emplace(info.name, numbers.size());
  sources_.clear();
  for (const TensorInfo& info : tensors_) {
    const auto source = numbers.find(info.source);
    const bool linked = source != numbers.end() && gradient_roles.has(info.role);
    sources_.push_back(linked ? std::optional(source->second) : std::nullopt);
  }
}

void FactFinder::measure_parameters(const StepView& view) {
  double largest = 0;
  for (const Record& gradient : view.of(Role::gradient))
    largest = std::max(largest, magnitude(gradient.stats));
  facts_.largest_gradient = view.of(Role::gradient).empty() ? std::nullopt : std::optional(largest);
  facts_.gradient_norm = norm_of(view.of(Role::gradient));
  facts_.weight_norm = norm_of(view.of(Role::weight));
}

void FactFinder::follow_training(const StepView& view) {
  const Step& step = view.step;
  facts_.trains =
      step.mode == Mode::train ||
      (step.mode == Mode::global && (step.update != Update::unseen || facts_.largest_gradient ||
                                     step.module_state == ModuleState::training));
  if (may_train(step.mode) && !view.of(Role::loss).empty()) {
    facts_.converged = true;
    for (const Record& record : view.of(Role::loss)) {
      const double loss = record.stats.get(Statistic::abs_mean);
      facts_.converged &= loss < first_losses_.try_emplace(record.tensor, loss).first->second / 100;
    }
  }
  facts_.learning_rate_low = facts_.loss_scaled = false;
  for (const Record& record : view.of(Role::learning_rate)) {
    const double rate = record.stats.max;
    const auto [entry, added] = rates_.try_emplace(record.tensor, RateHistory{rate, rate});
    if (added) optimizers_.insert(view.info(record).source);
    RateHistory& history = entry->second;
    facts_.learning_rate_low |= rate > history.last || rate <= history.peak / 100;
    history = {rate, std::max(history.peak, rate)};
  }
  facts_.optimizers = optimizers_.size();
  for (const Record& scale : view.of(Role::loss_scale))
    facts_.loss_scaled = scale.stats.max != 1 || step.update == Update::skipped;
}

}  // namespace tensortap
