#pragma once

#include <functional>

#include "model_index.hpp"

namespace tensortap {

/// Works out, from the operators of one step, which are a model's layers, and records them.
///
/// It follows the data. An operator is a layer if it consumes a parameter or a buffer, and is then
/// named after their module; or if it consumes a layer's output, and is then named after itself.
/// What enters the first of them is the model's input, and what enters a loss is its output.
class ForwardTracer {
 public:
  /// Records a layer's output and arranges for its gradient to be recorded.
  using RecordOutput = std::function<void(const LayerTensor&, const at::Tensor&)>;
  /// Is told the model whose input begins another forward pass.
  using BeginPass = std::function<void(size_t)>;

  ForwardTracer(Port& port, ModelIndex& models, RecordOutput record_output, BeginPass begin_pass);

  void operator_starts(std::string_view name, std::span<const at::Tensor> inputs);
  void operator_ended(std::span<const at::Tensor> outputs);

  /// Records a model's output, which the operator `loss` may be taking, and ends the pass.
  void model_output(const at::Tensor& output, std::string_view loss = {});
  /// What follows a pass is not the model's doing, until a parameter is consumed again.
  void end_pass() { pass_ended_ = true; }
  /// Ends the pass, and lets go of its tensors.
  void end_backward();
  bool backward_done() const { return backward_done_; }

  /// Makes the running layer, if there is one, the subject of an exception's fact.
  void describe_running_layer(Fact& exception) const;

  /// Whether layers' inputs are due.
  bool records_inputs = false;

  bool saw_layer() const { return saw_layer_; }
  bool saw_output() const { return saw_output_; }

 private:
  /// Where a tensor came from: out of a model's layer or, with an owner, out of its parameters.
  struct Origin {
    size_t model;
    const Owner* owner = nullptr;
  };
  /// What is known of the running operator.
  struct Call {
    std::string_view name{};
    bool in_place = false;
    /// What its outputs inherit; nothing if it is none of our business.
    std::optional<Origin> origin{};
    bool is_layer = false;
    const Owner* owner = nullptr;
    const c10::StorageImpl* first_storage = nullptr;
    /// The inputs that are not parameters.
    c10::SmallVector<at::Tensor, 4> data{};
    std::string layer{};
  };

  std::optional<Origin> origin_of(const at::Tensor& tensor) const;
  void classify(std::span<const at::Tensor> inputs);
  /// Optimizers and weight averaging use parameters too: after a backward pass, without autograd,
  /// and element by element.
  bool is_bookkeeping(const at::Tensor& parameter, std::span<const at::Tensor> inputs) const;
  void enter_layer(size_t model);
  void model_input(size_t model, const at::Tensor& input);
  std::string_view operation() const;
  void set_origin(const at::Tensor& tensor, const Origin& origin);
  void record_next(const std::string& layer, Role role, std::string_view operation,
                   const at::Tensor& tensor);

  Port& port_;
  ModelIndex& models_;
  RecordOutput record_output_;
  BeginPass begin_pass_;
  /// By storage, so that views need no tracking. The weak reference stops the address being reused.
  std::unordered_map<const c10::StorageImpl*,
                     std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, Origin>>
      origins_;
  /// Dead tensors are forgotten whenever there are this many.
  size_t most_origins_ = 1024;
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, at::UndefinedTensorImpl>> inputs_;
  Call call_;
  bool pass_ended_ = false;
  bool backward_done_ = false;
  bool saw_layer_ = false;
  bool saw_output_ = false;
};

/// Whether an operator of this name changes its first argument.
inline bool is_in_place(std::string_view name) {
  return name.ends_with('_') && !name.ends_with("__");
}

}  // namespace tensortap
