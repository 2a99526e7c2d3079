#include "odd_worker.hpp"

#include <fmt/format.h>

#include <tensortap/hook_config.hpp>

namespace tensortap {

void OddWorker::add(const StepView& view, const Record& record) {
  const size_t number = view.job.worker_number();
  if (workers_.size() <= number) workers_.resize(number + 1);
  Worker& worker = workers_[number];
  if (worker.name.empty() || (worker.mode == Mode::global && view.step.mode == Mode::train))
    worker = {view.worker, view.step.mode, {}};
  const std::optional<bool> equal = view.job.matches_first_rank(record);
  Copy& copy = state_of(worker.copies, record);
  const uint64_t checksum = record.stats.checksum;
  if (!copy.first_checksum) {
    copy.first_checksum = checksum;
    const Record* gradient = view.gradient_of(record);
    if (gradient != nullptr && gradient->stats.count > std::ssize(copy.direction)) {
      const double norm = gradient->stats.get(Statistic::l2);
      copy.direction = {gradient->stats.sum / norm, gradient->stats.l1 / norm};
    }
  }
  // A bias of zeros is the same on every rank, whether or not it is a replica. Until it has moved,
  // only its gradient tells.
  const bool telling = record.stats.min < record.stats.max || checksum != copy.first_checksum ||
                       began_with_the_first_ranks_gradient(copy, record.tensor);
  if (!equal || !telling || view.step.mode != worker.mode) return;
  const int64_t step = view.step.mode_step();
  copy.last = {step, checksum};
  copy.order = record.order;
  if (!first_compared_) first_compared_.emplace(view.finding(record)).worker = view.worker;
  if (*equal) {
    copy.equal_at = step;
    any_equal_ |= !record.is(Record::frozen);
    if (!local_.empty()) local_.erase(record.tensor);
  } else if (copy.equal_at >= 0) {
    const Split split{step, record.order, record.tensor, number, copy.equal_at};
    split_ = std::min(split_.value_or(split), split);
  } else if (!copy.first) {
    copy.first = copy.last;
    local_.try_emplace(record.tensor,
                       Excuse{view.info(record).name, view.step, excused::rank_local, view.worker});
  }
}

bool OddWorker::began_with_the_first_ranks_gradient(const Copy& copy, uint32_t tensor) const {
  constexpr double rounding = 1e-5;
  const std::vector<Copy>& first = workers_.front().copies;
  return tensor < first.size() && std::ranges::equal(
                                      copy.direction, first[tensor].direction,
                                      [&](double a, double b) {
                                        return std::abs(a - b) <= rounding * copy.direction.back();
                                      });
}

/// Under tensor parallelism, ranks 1 and 3 may be replicas of each other and not of rank 0. Two
/// such copies that began equal and end unequal are searched for the step at which they parted.
std::optional<OddWorker::Split> OddWorker::split_among_the_others(const Trial& trial) const {
  std::optional<Split> earliest;
  std::map<std::tuple<uint32_t, Sighting, int64_t>, size_t> peers;
  for (size_t number = 0; number < workers_.size(); ++number) {
    const Worker& worker = workers_[number];
    for (uint32_t tensor = 0; tensor < worker.copies.size(); ++tensor) {
      const Copy& copy = worker.copies[tensor];
      if (!copy.first || copy.equal_at >= 0) continue;
      const Worker& peer =
          workers_[peers.try_emplace({tensor, *copy.first, copy.last.first}, number).first->second];
      if (peer.copies[tensor].last == copy.last) continue;
      const Tensor saved = trial.tensor(trial.tensors()[tensor].name);
      std::vector<int64_t> steps = saved.steps(worker.mode, true);
      std::erase_if(
          steps, [&](int64_t step) { return step < copy.first->first || step >= copy.last.first; });
      const auto parted = std::ranges::partition_point(steps, [&](int64_t step) {
        const std::vector<std::string> present = saved.workers(step, worker.mode);
        const auto bits = [&](const Worker& of) {
          return saved.sample(step, of.mode, of.name).stats.checksum;
        };
        return std::ranges::count(present, peer.name) == 0 ||
               std::ranges::count(present, worker.name) == 0 || bits(peer) == bits(worker);
      });
      const Split split{parted == steps.end() ? copy.last.first : *parted, copy.order, tensor,
                        number, copy.first->first};
      earliest = std::min(earliest.value_or(split), split);
    }
  }
  return earliest;
}

Finding OddWorker::blame(const Trial& trial, const Split& split) const {
  const Worker& found = workers_[split.worker];
  const Tensor tensor = trial.tensor(trial.tensors()[split.tensor].name);
  const uint64_t shared = tensor.sample(split.equal_at, found.mode, found.name).stats.checksum;
  const std::vector<std::string> before = tensor.workers(split.equal_at, found.mode);
  std::vector<std::pair<std::string, Sample>> peers;
  std::map<uint64_t, size_t> allies;
  for (const std::string& worker : tensor.workers(split.step, found.mode)) {
    if (!is_ranked(worker) || std::ranges::count(before, worker) == 0 ||
        tensor.sample(split.equal_at, found.mode, worker).stats.checksum != shared)
      continue;
    ++allies[peers.emplace_back(worker, tensor.sample(split.step, found.mode, worker))
                 .second.stats.checksum];
  }
  const auto allies_of = [&](const auto& peer) { return allies[peer.second.stats.checksum]; };
  const auto& [usual, expected] = *std::ranges::max_element(peers, {}, allies_of);
  const auto differs = [bits = expected.stats.checksum](const auto& peer) {
    return peer.second.stats.checksum != bits;
  };
  const auto odd = std::ranges::find_if(peers, differs);
  const auto& [worker, sample] = odd == peers.end() ? peers.back() : *odd;
  return {.tensor = tensor.info().name,
          .step = sample.step,
          .order = split.order,
          .message = fmt::format("{} differs between {} and {}: its norm is {:.7g} against {:.7g}.",
                                 tensor.info().name, worker, usual, sample.stats.get(Statistic::l2),
                                 expected.stats.get(Statistic::l2)),
          .worker = worker};
}

std::optional<Finding> OddWorker::parting(const Trial& trial) const {
  std::optional<Split> split = split_among_the_others(trial);
  if (split_) split = std::min(split.value_or(*split_), *split_);
  return split ? std::optional(blame(trial, *split)) : std::nullopt;
}

std::optional<Finding> OddWorker::never_equal() const {
  return any_equal_ ? std::nullopt : first_compared_;
}

std::vector<Excuse> OddWorker::local_tensors() const {
  const auto excuses = std::views::values(local_);
  return {excuses.begin(), excuses.end()};
}

}  // namespace tensortap
