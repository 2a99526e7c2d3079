#include "record/loss_parts.hpp"

#include <cmath>
#include <numeric>

#include "record/loss_scale.hpp"

namespace tensortap {
namespace {

bool is_average(std::string_view node) {
  return std::ranges::any_of(std::array{"Mean", "Loss", "CrossEntropy", "KlDiv"},
                             [&](const char* word) { return node.find(word) != node.npos; });
}

/// Within the precision of bfloat16.
bool about(double value, double expected) { return std::abs(value / expected - 1) < 0.01; }

/// What to multiply each part by, given the weight that each has in the objective.
std::vector<double> factors_for(std::vector<double> weights, bool average, double world_size) {
  const auto count = static_cast<double>(weights.size());
  const double total = std::reduce(weights.begin(), weights.end());
  const auto all_about = [&](double expected) {
    return std::ranges::all_of(weights, [&](double weight) { return about(weight, expected); });
  };
  const bool usable = std::isfinite(total) && std::ranges::min(weights) > 0;
  const bool shares = usable && !average && (all_about(1) || all_about(world_size));
  const bool unequal =
      usable && !std::ranges::all_of(weights, [&](double weight) { return weight == weights[0]; });
  for (double& weight : weights)
    weight = shares ? count * std::round(weight) : unequal ? count * weight / total : 1;
  return weights;
}

}  // namespace

uint32_t LossParts::add(size_t row, std::string_view node) {
  parts_.push_back({row, is_average(node)});
  return static_cast<uint32_t>(parts_.size() - 1);
}

void LossParts::add_gradient(uint32_t number, const Number& gradient) {
  std::optional<Number>& total = parts_.at(number).gradient;
  total = total ? once_known(std::plus<double>(), *total, gradient) : gradient;
}

void LossParts::weigh(const Number& loss_scale) {
  if (parts_.size() > 1 || world_size_ > 1) {
    std::map<TensorId, std::vector<const Part*>> by_loss;
    for (const Part& part : parts_) by_loss[step_.entries()[part.row].id].push_back(&part);
    for (auto& [id, parts] : by_loss) weigh_one_loss(std::move(parts), loss_scale);
  }
  parts_.clear();
}

void LossParts::weigh_one_loss(std::vector<const Part*> parts, const Number& loss_scale) {
  const auto entry_of = [&](const Part* part) -> Entry& { return step_.entries()[part->row]; };
  const auto used = [](const Part* part) { return part->gradient.has_value(); };
  const auto can_go = [&](const Part* part) {
    const Entry& entry = entry_of(part);
    return !entry.written && (!entry.record.known() || entry.record.get().stats.all_finite());
  };
  if (std::ranges::none_of(parts, used)) return;
  // An unused part is a pass that was retried, or a look at other data. Later parts take its
  // number.
  const auto first_unused = std::ranges::find_if_not(parts, used);
  if (std::all_of(first_unused, parts.end(), can_go)) {
    uint32_t number = first_unused == parts.end() ? 0 : entry_of(*first_unused).part;
    for (const Part* part : std::span(first_unused, parts.end())) {
      entry_of(part).dropped = !used(part);
      if (used(part)) entry_of(part).part = number++;
    }
  }
  std::erase_if(parts, std::not_fn(used));

  std::vector<Number> gradients;
  Fences fences;
  for (const Part* part : parts)
    gradients.emplace_back(part->gradient.value_or(0)).add_fences_to(fences);
  loss_scale.add_fences_to(fences);
  auto factors = Later<std::vector<double>>::after(
      fences, [gradients, loss_scale, average = parts[0]->average, size = world_size_] {
        const double scale = loss_scale.get() > 0 ? loss_scale.get() : 1;
        std::vector<double> weights(gradients.size());
        std::ranges::transform(gradients, weights.begin(),
                               [&](const Number& each) { return std::abs(each.get()) / scale; });
        return factors_for(weights, average, size);
      });
  if (fences.empty()) factors.settle();
  for (size_t i = 0; i < parts.size(); ++i) {
    if (factors.known() && factors.get()[i] == 1) continue;
    const auto scaled = [i](const Record& record, const std::vector<double>& all) {
      return unscaled(record, 1 / all[i]);
    };
    entry_of(parts[i]).record = once_known(scaled, entry_of(parts[i]).record, factors);
    step_.touch(parts[i]->row);
  }
}

}  // namespace tensortap
