#pragma once

#include <set>

#include <tensortap/rule.hpp>

namespace tensortap {

/// Keeps one worker's RunFacts up to date.
class FactFinder {
 public:
  const RunFacts& update(const Step& step, std::span<const Record> records,
                         const std::vector<TensorInfo>& tensors);

 private:
  struct RateHistory {
    double last = 0;
    double peak = 0;
  };

  void link(const std::vector<TensorInfo>& tensors);
  bool is_low(const Record& learning_rate);

  RunFacts facts_;
  // These go by tensor.
  std::vector<std::optional<size_t>> sources_;
  std::map<uint32_t, double> first_losses_;
  std::map<uint32_t, RateHistory> rates_;
  std::set<std::string> optimizers_;
};

}  // namespace tensortap
