#include "step_pairs.hpp"

namespace tensortap {

StepPairs::StepPairs(const Trial& first, const Trial& second, const std::string& worker,
                     const DiffOptions& options)
    : second_trial_(second),
      worker_(worker),
      scope_(options.scope),
      common_(options.common),
      first_(first, worker),
      second_(second, worker) {}

bool StepPairs::next() {
  const auto has_more = [&](const Cursor& cursor) {
    return cursor.valid && !scope_.ends_before(cursor.reader.step());
  };
  const auto skip_to_scope = [&](Cursor& cursor) {
    while (has_more(cursor) && (!scope_.has(cursor.reader.step()) ||
                                (&cursor == &second_ && matched_.erase(cursor.key()) > 0))) {
      cursor.advance();
    }
    return has_more(cursor);
  };
  // A first trial that had run out may have been refreshed since.
  if (pair_[0] != nullptr || !first_.valid) first_.advance();
  if (pair_[1] == &second_.reader) second_.advance();
  pair_ = {};
  const bool second_has_more = skip_to_scope(second_);
  if (skip_to_scope(first_)) {
    const bool in_step = second_has_more && second_.key() == first_.key();
    pair_ = {&first_.reader, in_step ? &second_.reader : partner_of(first_.key())};
  } else if (second_has_more && !common_) {
    pair_[1] = &second_.reader;
  }
  return pair_[0] != nullptr || pair_[1] != nullptr;
}

const StepReader* StepPairs::partner_of(const Key& key) {
  const auto [mode, number] = key;
  // `second_` never passes a step that is yet to be paired.
  if (!second_.valid || second_.reader.step().counters[mode] > number) return nullptr;
  Cursor& cursor = by_mode_.try_emplace(mode, second_trial_, worker_).first->second;
  while (cursor.valid && cursor.key() != key && cursor.reader.step().counters[mode] <= number)
    cursor.advance();
  if (!cursor.valid || cursor.key() != key || !scope_.has(cursor.reader.step())) return nullptr;
  matched_.insert(key);
  return &cursor.reader;
}

}  // namespace tensortap
