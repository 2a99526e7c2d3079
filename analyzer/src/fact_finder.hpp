#pragma once

#include <set>

#include <tensortap/step_view.hpp>

namespace tensortap {

/// Reads one worker's steps, and keeps what rules share about them up to date.
class FactFinder {
 public:
  FactFinder(const Trial& trial, const std::string& worker);

  /// The next step, if there is one yet. It is valid until the next call.
  std::optional<StepView> next();
  double progress() const { return reader_.progress(); }

 private:
  struct RateHistory {
    double last = 0;
    double peak = 0;
  };

  void lay_out(std::span<const Record> records);
  void link_gradients();
  void measure_parameters(const StepView& view);
  void follow_training(const StepView& view);

  std::string worker_;
  StepReader reader_;
  const std::vector<TensorInfo>& tensors_;
  RunFacts facts_;
  StepLayout layout_;
  /// The tensor in each row of the layout.
  std::vector<uint32_t> laid_out_;
  int64_t last_step_ = -1;
  // These go by tensor.
  std::vector<std::optional<uint32_t>> sources_;
  std::map<uint32_t, double> first_losses_;
  std::map<uint32_t, RateHistory> rates_;
  std::set<std::string> optimizers_;
};

}  // namespace tensortap
