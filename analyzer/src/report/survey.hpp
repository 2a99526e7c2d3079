// What the report draws, reduced to a size that does not depend on the number of steps.
#pragma once

#include <cmath>

#include <tensortap/scope.hpp>

namespace tensortap {

/// The charts' shared axis, which counts training steps if the trial has any. Other steps lie at
/// the training step that came next.
class Axis {
 public:
  explicit Axis(const Trial& trial);

  Mode mode() const { return mode_; }
  /// The first step of each column, and then the end of the last.
  const std::vector<int64_t>& edges() const { return edges_; }
  size_t columns() const { return edges_.size() - 1; }
  size_t column_of(const Step& step) const;

 private:
  Mode mode_;
  std::vector<int64_t> edges_;
};

/// The values of a curve within one column.
struct Point {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  double sum = 0;
  /// Of the finite ones, which the fields above describe.
  size_t count = 0;
  bool non_finite = false;

  void add(double value);
};

/// The largest value of each column. One that is not finite counts as infinity.
struct Strip {
  static constexpr float blank = -1;
  /// Empty until there is a value.
  std::vector<float> cells{};

  void add(const Axis& axis, size_t column, double value);
  void merge(const Strip& other);
};

/// One tensor over all steps and workers.
struct Profile {
  /// Of its first record.
  uint32_t order = 0;
  DType dtype = DType::float32;
  Shape shape{};
  size_t records = 0;
  Point elements{};
  /// The norm at the latest step.
  int64_t last_step = -1;
  std::optional<double> last_norm{};
  std::optional<Step> first_non_finite{};
  /// For a gradient its norm, and for an activation its root mean square.
  Strip size{};
  Strip zeros{};
  Strip inactive{};
  /// For a loss or a learning rate.
  std::map<Mode, std::vector<Point>> curves{};
};

/// A profile for each of `trial.tensors()`.
std::vector<Profile> survey(const Trial& trial, const Axis& axis,
                            const std::function<void(double)>& progress);

}  // namespace tensortap
