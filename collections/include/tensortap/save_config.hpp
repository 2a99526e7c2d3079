#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace tensortap {

/// What the loop is doing. Trials store these numbers.
///
/// Steps are counted from 0, both globally and within each mode. `global` is also the mode of a
/// loop that names none; there, and in queries, it stands for the global count.
enum class Mode : uint8_t { global, train, eval, predict };
inline constexpr std::array all_modes{Mode::global, Mode::train, Mode::eval, Mode::predict};

/// "GLOBAL", "TRAIN", "EVAL" or "PREDICT".
std::string_view to_string(Mode mode);

/// Reads a mode's name in any letter case. Throws ConfigError for other text.
Mode parse_mode(std::string_view name);

/// Whether a step in this mode may compute gradients and update weights.
constexpr bool may_train(Mode mode) { return mode == Mode::train || mode == Mode::global; }

/// Which steps of one mode are saved.
struct SaveConfigMode {
  int64_t save_interval = 500;
  int64_t start_step = 0;
  /// Exclusive. 0 turns the interval off.
  std::optional<int64_t> end_step{};
  /// Saved as well as the interval's steps, whatever `start_step` and `end_step` say.
  std::vector<int64_t> save_steps{};

  /// Whether `step`, counted within the mode, is saved.
  bool due(int64_t step) const;
  /// Throws ConfigError, naming the field, unless every value makes sense.
  void check() const;
  bool operator==(const SaveConfigMode&) const = default;
};

/// Which steps are saved, by mode. With nothing set it defers to the next config in line: a
/// collection's to the hook's, and the hook's to the default.
struct SaveConfig {
  /// Schedules for single modes. The fields below serve the other modes.
  std::map<Mode, SaveConfigMode> mode_save_configs{};
  std::optional<int64_t> save_interval{};
  std::optional<int64_t> start_step{};
  std::optional<int64_t> end_step{};
  std::vector<int64_t> save_steps{};

  /// The schedule for `mode`, with `base` in its unset fields; none if nothing is set for it.
  std::optional<SaveConfigMode> for_mode(Mode mode, SaveConfigMode base = {}) const;
};

}  // namespace tensortap
