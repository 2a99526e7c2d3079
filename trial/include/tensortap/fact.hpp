// What the hook saw the program do. A new kind needs no new format version.
#pragma once

#include <map>
#include <string>
#include <variant>

#include <tensortap/record.hpp>

namespace tensortap {

/// One observation about the run, such as the exception that ended it.
struct Fact {
  using Value = std::variant<double, std::string>;

  /// One of `fact_kind`, or a kind that a later tensortap added.
  std::string kind;
  /// The tensor, layer or optimizer that it is about, or "".
  std::string subject{};
  std::map<std::string, Value, std::less<>> values{};
  /// `path/train.py:41` and the text of that line, or "" where they are not known.
  std::string location{};
  std::string source_line{};
  /// The step at which it was seen. Between steps, these are the counters of the next.
  Mode mode = Mode::global;
  StepCounters counters{};

  // These two are filled in when reading.
  std::string worker{};
  /// The run was resumed after the attempt that stated it.
  bool from_earlier_attempt = false;

  /// The text of this name, or "".
  std::string text(std::string_view name) const {
    const auto found = values.find(name);
    const auto* text = found == values.end() ? nullptr : std::get_if<std::string>(&found->second);
    return text != nullptr ? *text : "";
  }
};

namespace fact_kind {

/// An exception ended the run. Its values are `type` and `message`, either of which may be missing
/// in C++. If it came from a layer, that is the subject, and `input_shapes` reads "[32, 9], [32]".
inline constexpr const char* exception = "exception";
/// The program ended without closing the hook, or on Ctrl-C. `by` is "exit", "ctrl_c" or "sigterm".
inline constexpr const char* program_ended = "program_ended";
/// Two optimizers updated after separate backward passes, as in a GAN or an actor and its critic.
/// It is stated once, and the subject is the second optimizer.
inline constexpr const char* optimizers_take_turns = "optimizers_take_turns";
/// A training step used a pass without autograd: of a target network, a teacher or a rollout. It is
/// stated once for each such model, which is the subject.
inline constexpr const char* target_pass = "target_pass";
/// No loss scale was declared, but the loss seems to be scaled. Gradients are then saved as they
/// are, beside `optimizer/guessed_loss_scale`. It is stated once, with the first `scale`.
inline constexpr const char* guessed_loss_scale = "guessed_loss_scale";

}  // namespace fact_kind

}  // namespace tensortap
