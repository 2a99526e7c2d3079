// The detector of a series that stays outside a band.
#pragma once

#include <cmath>

#include "excuses.hpp"

namespace tensortap {

/// Consecutive values of one tensor's series that lay outside the band.
struct Streak {
  /// At the first of them, with no message yet.
  Finding start;
  uint32_t tensor;
  double value;
  double last_value;
  size_t length;
  /// It began with the tensor's first value.
  bool from_start;
};

/// Watches one series for each tensor.
class Band {
 public:
  struct Terms {
    /// A value is inside from `least` to `most`. A NaN is outside.
    double least = -std::numeric_limits<double>::infinity();
    double most = std::numeric_limits<double>::infinity();
    /// This many values in a row outside are a fault, and so are all those of a shorter run.
    size_t steps = 1;
    /// A tensor with fewer values than this, and than `steps`, is not judged.
    size_t fewest_steps = 1;
    /// A streak that has ended is forgiven.
    bool to_the_end = false;
  };

  explicit Band(const Terms& terms) : terms_(terms) {}

  const Terms& terms() const { return terms_; }
  bool contains(double value) const { return value >= terms_.least && value <= terms_.most; }
  /// Takes a tensor's next value. An excused one counts as inside. A streak that starts here is
  /// dated to `since`, if given, and otherwise to this step.
  void add(const StepView& view, const Record& record, double value, bool excused = false,
           const Step* since = nullptr) {
    // Every rank is given the whole of a sharded tensor, and one of them is enough to judge it.
    if (record.is(Record::sharded) && view.job.repeats(record)) return;
    History& history = state_of(histories_, record);
    ++history.values;
    history.was_inside |= contains(value);
    const bool outside = !contains(value) && !excused;
    if (outside || history.outside) change(view, record, value, outside, since);
  }
  /// Whether the tensor has had a value inside.
  bool was_inside(const Record& record) const {
    return record.tensor < histories_.size() && histories_[record.tensor].was_inside;
  }
  /// The tensor's streak so far, if it has one.
  const Streak* current(uint32_t tensor) const;

  /// Completes the finding, which starts as the streak's, or leaves it without a message to drop
  /// it.
  using Describe = std::function<void(const Streak&, Finding&)>;
  /// One finding for each tensor at fault. If none was judged, the verdict has `needs`.
  Verdict verdict(const Describe& describe, const std::string& needs) const;

 private:
  struct History {
    size_t values = 0;
    bool outside = false;
    bool was_inside = false;
  };

  void change(const StepView& view, const Record& record, double value, bool outside,
              const Step* since);

  Terms terms_;
  // These go by tensor. An ended streak is the first that was long enough.
  std::vector<History> histories_;
  std::map<uint32_t, Streak> running_;
  std::map<uint32_t, Streak> ended_;
};

/// A series' value at one step, or `std::nullopt` for none. Unlike std::optional, GCC returns it in
/// registers, which matters in a call that is made for every record.
struct Measure {
  Measure(double value) : value(value), present(true) {}
  Measure(std::nullopt_t /*none*/) {}

  double value = 0;
  bool present = false;
};

/// A rule that fires when a tensor's series stays outside a band. A subclass declares the tensors,
/// the band, the series, the excuses and the message.
class BandRule : public Rule {
 public:
  void begin(const Trial& trial, const std::string& /*worker*/) override { trial_ = &trial; }
  void observe(const StepView& view) override;
  Verdict verdict() const override;

 protected:
  /// `needs` says what the rule needs, if it judges no tensor.
  BandRule(Selection tensors, const Band::Terms& terms, std::string needs)
      : tensors_(std::move(tensors)), band_(terms), needs_(std::move(needs)) {}

  /// Whether the rule looks at this step at all.
  virtual bool judges(const StepView& /*view*/) { return true; }
  /// The series' value at this step, or nothing to pass over the step.
  virtual Measure measure(const StepView& view, const Record& record) = 0;
  /// It is asked about values outside the band, unless the user chose the tensors.
  virtual Reason excuse(const StepView& /*view*/, const Record& /*record*/,
                        double /*value*/) const {
    return nullptr;
  }
  virtual void describe(const Streak& streak, Finding& finding) const = 0;

  /// Whether the model has an activation of this kind, so that advice on it can be of use.
  bool model_has(Activation activation) const;

  Selection tensors_;
  Band band_;
  const Trial* trial_ = nullptr;

 private:
  std::string needs_;
  Excuses excuses_;
};

}  // namespace tensortap
