#include "run_tracker.hpp"

#include <cmath>

namespace tensortap {
namespace {

/// A loss has converged, and a learning rate is low, at this share of its first or highest value.
constexpr double negligible_share = 0.01;
/// A loss under this, and under this share of its gradient's norm, is zero but for rounding. GRPO's
/// begins so, since only its gradient is meant to be of use.
constexpr double rounding_error = 1e-5;
/// An expert that has had no gradient for more steps than this is out of use.
constexpr int64_t long_idle = 50;

/// `Net_experts.#.fc.weight` for `Net_experts.12.fc.weight`.
std::string family_of(std::string name) {
  for (size_t at = 0; (at = name.find_first_of("._", at)) != std::string::npos;) {
    const size_t end = name.find_first_not_of("0123456789", ++at);
    if (end != std::string::npos && end > at && name[end] == '.') name.replace(at, end - at, "#");
  }
  return name;
}

}  // namespace

void RunTracker::learn(std::span<const Fact> facts) {
  for (const Fact& fact : facts) {
    run_.optimizers_take_turns |= fact.kind == fact_kind::optimizers_take_turns;
    if (fact.kind == fact_kind::target_pass) target_prefixes_.insert(fact.subject + "_");
  }
}

StepView RunTracker::view_of(const JobReader& job) {
  const StepReader& reader = job.current();
  const StepView view{reader.step(), reader.records(), tensors_, run_, layout_, reader,
                      job,           trial_,           worker_};
  if (!std::ranges::equal(view.records, laid_out_, {}, &Record::tensor)) lay_out(view.records);
  const Step& step = view.step;
  if (counts_.last && counts_.last->global_step() + 1 != step.global_step())
    run_.unbroken_since = step.global_step();
  run_.all_finite = std::ranges::all_of(view.records, &Stats::all_finite, &Record::stats);
  double largest = 0;
  for (const Record& gradient : view.of(Role::gradient))
    largest = std::max(largest, magnitude(gradient.stats));
  run_.largest_gradient = view.of(Role::gradient).empty() ? std::nullopt : std::optional(largest);
  // Beside TRAIN steps, a step in Mode::global that made no update is a fragment, such as a
  // rollout.
  const bool in_train_mode =
      step.module_state == ModuleState::training && step.counters[Mode::train] == 0;
  run_.trains = step.mode == Mode::train ||
                (step.mode == Mode::global &&
                 (step.update != Update::unseen || run_.largest_gradient || in_train_mode));
  follow_optimizers(view);
  if (may_train(step.mode)) follow_losses(view);
  if (run_.largest_gradient) follow_routing(view);
  if (run_.trains && !target_prefixes_.empty() && !run_.moving_target) follow_target(view);
  count(view);
  return view;
}

void RunTracker::read_catalog() {
  std::map<std::string_view, int32_t> numbers;
  for (const TensorInfo& info : tensors_) numbers.emplace(info.name, numbers.size());
  memories_.resize(tensors_.size());
  run_.tensors.resize(tensors_.size());
  std::map<std::string, uint32_t> families;
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    const TensorInfo& info = tensors_[tensor];
    Memory& memory = memories_[tensor];
    const auto source = gradient_roles.has(info.role) ? numbers.find(info.source) : numbers.end();
    if (source != numbers.end()) memory.source = source->second;
    run_.optimizers_named |= Roles{Role::weight, Role::bias}.has(info.role) && !info.source.empty();
    const std::string family = family_of(info.role == Role::gradient ? info.source : info.name);
    memory.family = families.try_emplace(family, families.size()).first->second;
    run_.tensors[tensor].routed = routed_families_.contains(memory.family);
  }
  trained_at_.resize(families.size());
}

void RunTracker::lay_out(std::span<const Record> records) {
  if (memories_.size() != tensors_.size()) read_catalog();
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
    const int32_t source = memories_[tensor].source;
    if (source < 0 || row_of[source] < 0) continue;
    layout_.source_rows[row_of[tensor]] = row_of[source];
    layout_.gradient_rows[row_of[source]] = row_of[tensor];
  }
}

void RunTracker::follow_losses(const StepView& view) {
  if (!view.of(Role::loss).empty()) run_.converged = true;
  for (const Record& record : view.of(Role::loss)) {
    const double loss = record.stats.get(Statistic::mean);
    const auto [course, first] = courses_.try_emplace(record.tensor, Course{loss, loss, loss});
    bool& is_signed = run_.tensors[record.tensor].is_signed;
    is_signed |= loss < 0 || (first && loss < rounding_error *
                                                  std::min(view.norm(Derived::gradient_norm), 1.0));
    run_.converged &= std::abs(loss) < negligible_share * std::abs(course->second.first);
  }
}

void RunTracker::follow_optimizers(const StepView& view) {
  run_.updates_shown |= view.step.update != Update::unseen;
  const bool first = first_optimizers_.empty();
  bool has_a_first_optimizer = view.of(Role::learning_rate).empty();
  for (const Record& record : view.of(Role::learning_rate)) {
    const double rate = record.stats.max;
    Course& course = courses_.try_emplace(record.tensor, Course{rate, rate, rate}).first->second;
    run_.tensors[record.tensor].low = rate > course.last || rate <= negligible_share * course.peak;
    course = {course.first, rate, std::max(course.peak, rate)};
    if (first) first_optimizers_.insert(view.info(record).source);
    has_a_first_optimizer |= first_optimizers_.contains(view.info(record).source);
  }
  // Trials of formats 1 and 2 have no facts, and show turns only in this way.
  run_.optimizers_take_turns |= !has_a_first_optimizer;
  run_.loss_scaled = false;
  for (const Record& scale : view.of(Role::loss_scale))
    run_.loss_scaled |= scale.stats.max != 1 || view.step.update == Update::skipped;
  run_.gradient_scale = run_.loss_scaled ? guessed_loss_scale(view.reader, tensors_) : 1;
}

/// A family is routed once a member has missed a gradient that another got, and has then got one.
void RunTracker::follow_routing(const StepView& view) {
  const int64_t step = ++steps_with_gradients_;
  std::vector<Memory*> idle;
  for (const Role role : {Role::weight, Role::bias}) {
    for (const Record& parameter : view.of(role)) {
      Memory& memory = memories_[parameter.tensor];
      const Record* gradient = view.gradient_of(parameter);
      if (gradient == nullptr || gradient->stats.zero_count == gradient->stats.count) {
        // Behind a layer that starts at zero, the first gradients are zeros by design.
        if ((gradient == nullptr || memory.trained_at > 0) && !parameter.is(Record::frozen))
          idle.push_back(&memory);
        continue;
      }
      memory.trained_at = trained_at_[memory.family] = step;
      if (std::exchange(memory.passed_over, false) &&
          routed_families_.insert(memory.family).second) {
        for (size_t tensor = 0; tensor < memories_.size(); ++tensor)
          run_.tensors[tensor].routed |= memories_[tensor].family == memory.family;
      }
    }
  }
  for (Memory* memory : idle) memory->passed_over |= trained_at_[memory->family] == step;
  if (!routed_families_.empty()) find_starved(view);
}

void RunTracker::find_starved(const StepView& view) {
  const auto is_idle = [&](const Record& weight) {
    return steps_with_gradients_ - memories_[weight.tensor].trained_at > long_idle &&
           !weight.is(Record::frozen);
  };
  std::vector<int64_t> idle_majority(trained_at_.size());
  for (const Record& weight : view.of(Role::weight))
    idle_majority[memories_[weight.tensor].family] += is_idle(weight) ? 1 : -1;
  for (const Record& weight : view.of(Role::weight)) {
    TensorState& state = run_.tensors[weight.tensor];
    state.starved =
        state.routed && is_idle(weight) && idle_majority[memories_[weight.tensor].family] > 0;
  }
}

/// A teacher whose weights stay as they are gives a fixed target, like any labels.
void RunTracker::follow_target(const StepView& view) {
  std::optional<uint64_t> checksum;
  for (const Record& weight : view.of(Role::weight)) {
    const auto has_it = [&](const auto& prefix) {
      return view.info(weight).name.starts_with(prefix);
    };
    if (std::ranges::any_of(target_prefixes_, has_it))
      checksum = checksum.value_or(0) + weight.stats.checksum;
  }
  if (!target_checksum_) target_checksum_ = checksum;
  run_.moving_target = !target_checksum_ || (checksum && checksum != target_checksum_);
}

void RunTracker::count(const StepView& view) {
  counts_.last = view.step;
  ++counts_.saved;
  if (!run_.trains) return;
  ++counts_.training;
  for (const Role role : {Role::loss, Role::weight, Role::gradient, Role::layer_output})
    counts_.with[role] += view.of(role).empty() ? 0 : 1;
  const auto lacks_shards = [&](const Record& weight) {
    return weight.is(Record::sharded) && view.job.lacks_shards(weight);
  };
  if (std::ranges::any_of(view.of(Role::weight), lacks_shards)) ++counts_.short_of_shards;
}

}  // namespace tensortap
