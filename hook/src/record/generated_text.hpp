#pragma once

#include "record/open_step.hpp"

namespace tensortap {

/// Keeps generated text out of a trial. When a model is called on one new token at a time, the
/// maximum of its input is that token, and every layer's statistics identify it too.
///
/// So the entries of a forward pass that may not be training wait here. If its tokens look like
/// generation, and no loss or backward pass uses it, they keep only their shapes and their counts
/// of NaNs and infinities.
class GeneratedText {
 public:
  explicit GeneratedText(OpenStep& step) : step_(step) {}

  /// Settles the last pass, and starts on the next.
  void begin_pass(bool trains);
  /// Whether entries of the forward pass should go to `hold`, and not straight to the step.
  bool holding() const { return holding_; }
  /// Looks at a model's input or a layer's output for tokens.
  void look_at(const TensorInfo& info, const TensorView& tensor, const Later<Record>& record);
  void hold(Entry entry, std::span<const int64_t> sizes);
  /// Adds the held entries to the step: in full if the pass is `scored` by a loss or a backward
  /// pass.
  void settle(bool scored);

 private:
  void release(bool withhold);

  OpenStep& step_;
  bool holding_ = false;
  bool generates_ = false;
  /// The shape of the first tokens of this pass, and of the last pass that had any.
  std::optional<Shape> tokens_;
  Shape earlier_tokens_;
  std::vector<std::pair<Entry, Shape>> held_;
};

}  // namespace tensortap
