// What a framework's adapter would do, for tests of the hook that use no framework.
#pragma once

#include <tensortap/port.hpp>

namespace tensortap {

/// Records a loss, and then the gradient with which a backward pass reaches it.
inline void report_loss(Hook& hook, const TensorView& loss, const TensorView& gradient,
                        std::string_view node = "MeanBackward0") {
  Port& port = hook.port();
  port.loss_seen("loss", true);
  const auto part = port.record_loss(port.declare({"loss", Role::loss}), loss, node);
  port.backward_began();
  if (part) port.loss_gradient(*part, gradient);
}

}  // namespace tensortap
