#include "record/gradient_ledger.hpp"

namespace tensortap {

void GradientLedger::assign(TensorId gradient, size_t optimizer) {
  at_id(owners_, gradient) |= only(optimizer);
  known_ |= only(optimizer);
}

void GradientLedger::begin_step(bool gradients_due) {
  updated_ = 0;
  old_sizes_.clear();
  if (!gradients_due) set_aside_.clear();
}

bool GradientLedger::in_doubt(TensorId gradient) const {
  const Optimizers owners = owners_of(gradient);
  return owners != 0 && owners != known_ && !used(gradient);
}

void GradientLedger::add_old_gradient(TensorId gradient, const Number& size) {
  const auto known = std::ranges::find(old_sizes_, gradient, &std::pair<TensorId, Number>::first);
  if (known == old_sizes_.end()) return static_cast<void>(old_sizes_.emplace_back(gradient, size));
  known->second.settle();
  known->second =
      once_known([](double a, double b) { return std::min(a, b); }, known->second, size);
}

void GradientLedger::mark_if_never_cleared(Entry& entry) const {
  const auto mark = [](Record record, double least) {
    if (least > 0) record.flags |= Record::accumulated;
    return record;
  };
  for (const auto& [gradient, least] : old_sizes_) {
    if (gradient == entry.id) entry.record = once_known(mark, entry.record, least);
  }
}

bool GradientLedger::lacks_gradients(size_t optimizer, int64_t global_step) {
  std::erase_if(set_aside_, [&](auto& item) {
    return (owners_of(item.first) & only(optimizer)) != 0 &&
           (step_.parts(item.first) > 0 ||
            tensors_.request(item.first, true).whole != item.second.entry.whole);
  });
  for (auto item = set_aside_.begin(); item != set_aside_.end();) {
    if ((owners_of(item->first) & only(optimizer)) == 0) {
      ++item;
      continue;
    }
    auto& [entry, sizes] = item->second;
    if (entry.chunks) entry.chunks->move_to_step(global_step);
    entry.order = step_.next_order();
    entry.written = entry.unsent = false;
    if (tensors_.request(entry.id, true).due) step_.add(std::move(entry), sizes);
    item = set_aside_.erase(item);
  }
  return std::ranges::none_of(step_.entries(), [&](const Entry& entry) {
    return tensors_.info(entry.id).role == Role::gradient &&
           (known_ == 0 || (owners_of(entry.id) & only(optimizer)) != 0);
  });
}

void GradientLedger::end_step() {
  if (updated_ == 0 || updated_ == known_) return;
  for (Entry& entry : step_.entries()) {
    if (entry.dropped || owners_of(entry.id) == 0 || used(entry.id)) continue;
    const std::span<const int64_t> sizes = step_.sizes_of(entry);
    const TensorId id = entry.id;
    set_aside_.insert_or_assign(
        id, SetAside{std::exchange(entry, {.id = id, .record = {}, .dropped = true}),
                     {sizes.begin(), sizes.end()}});
  }
}

}  // namespace tensortap
