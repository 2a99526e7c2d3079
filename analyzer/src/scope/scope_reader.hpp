#pragma once

#include <tensortap/job_reader.hpp>
#include <tensortap/scope.hpp>

namespace tensortap {

/// A JobReader that keeps to a scope's steps and to chosen tensors, and notes what they lack.
/// Assertions, exports and the report read through it. The trial and the scope must outlive it.
class ScopeReader {
 public:
  /// `chosen` has an entry for each of `trial.tensors()`. Following update ratios takes time, so
  /// it is done only if they are among the `quantities` that `value` will be asked for.
  ScopeReader(const Trial& trial, const Scope& scope, std::vector<bool> chosen,
              std::span<const Quantity> quantities = {});

  /// Moves to the next step of some worker, or returns false.
  bool next();
  const JobReader& job() const { return job_; }
  const Step& step() const { return job_.current().step(); }
  /// The step's records of the chosen tensors. One that was merged from shards comes only once,
  /// with the first rank that holds a shard of it.
  std::span<const Record* const> records() const { return records_; }

  /// The record's worker, or "" if it was merged from shards.
  std::string_view worker_of(const Record& record) const;
  /// Unset if it was not saved, and if shards are lacking, unless the others have a NaN.
  std::optional<double> value(const Record& record, Quantity quantity) const;

  /// Once all is read: why the scope may lack data, or "". The reason is a gap, a missing worker or
  /// shard, a step that was cut short, or a run that has not finished.
  std::string obstacle() const;

 private:
  struct Worker {
    std::string name;
    /// Its last step in the scope, and whether it saved one beyond the scope.
    std::optional<Step> last{};
    bool went_beyond = false;
    /// By tensor.
    std::vector<UpdateMeter> meters{};
  };

  void measure_updates(Worker& worker);
  void choose_records();
  bool has_passed_scope(const std::string& worker) const;

  const Trial& trial_;
  const Scope& scope_;
  std::vector<bool> chosen_;
  JobReader job_;
  std::vector<Worker> workers_;
  std::vector<const Record*> records_;
  /// The current step's update ratios, by tensor. It is empty unless they were asked for.
  std::vector<std::optional<double>> ratios_;
  std::string obstacle_;
};

// Two obstacles that the current step of `job` can put in the way of a verdict.
std::string describe_cut_step(const JobReader& job);
std::string describe_lacking_shard(const JobReader& job, const std::string& tensor);

}  // namespace tensortap
