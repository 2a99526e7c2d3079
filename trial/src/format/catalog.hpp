// The lines of JSON in a trial: an attempt's catalog, which describes its tensors, and its facts.
#pragma once

#include <map>
#include <optional>

#include <tensortap/collection.hpp>
#include <tensortap/fact.hpp>

#include "format/job.hpp"

namespace tensortap {

/// Each function gives one line.
namespace catalog_line {

std::string header(const Job& job);
/// A later line for the same number replaces the earlier.
std::string tensor(uint32_t number, const TensorInfo& info);
std::string collection(const Collection& collection);
std::string note(const Note& note);
/// Says what the attempt hides of earlier ones, and with which counters it begins.
std::string rewind(const Rewind& rewind, const StepCounters& first);
/// Says that the model is sharded, so that every rank of the job writes.
std::string sharded_model();
/// Says how long the journal was in which the attempt before this one ended.
std::string follows(size_t journal_bytes);
/// Says how long a journal is that has a successor and could not be sealed.
std::string unsealed(size_t number, size_t bytes);
std::string closed(const StepCounters& counters);

}  // namespace catalog_line

std::string fact_line(const Fact& fact);
/// The facts in `lines`. Throws a std::exception for a malformed line.
std::vector<Fact> read_facts(std::string_view lines);

/// What a catalog's lines have said.
class Catalog {
 public:
  /// Takes in the lines by which `text` is longer than any that came before. Throws
  /// UnsupportedFormat for a newer format, and another std::exception for a malformed line.
  void read(std::string_view text);
  /// How many bytes have been taken in.
  size_t size() const { return consumed_; }

  /// Whether the worker was one of a job's ranks. Formats 1 and 2 do not say, so it may have been.
  bool in_job() const { return job.world_size > 0 || (version > 0 && version < 3); }

  /// 0 until the first line has been read.
  int version = 0;
  Job job;
  bool sharded_model = false;
  /// Whether each HDF5 file ends in a checksum of the whole.
  bool file_checksums = false;
  std::vector<TensorInfo> tensors;
  /// The numbers of the tensors that were defined since the caller last cleared this.
  std::vector<uint32_t> changed_tensors;
  std::vector<Collection> collections;
  std::vector<Note> notes;
  Rewind rewind;
  /// The counters with which the attempt began, from format 3 on.
  std::optional<StepCounters> first_counters;
  /// What `follows` said, and what `unsealed` said of each number.
  size_t earlier_journal_bytes = 0;
  std::map<size_t, size_t> unsealed_bytes;
  /// The counters at the end, if the attempt was closed.
  std::optional<StepCounters> closed;

 private:
  void read_line(std::string_view line);

  size_t consumed_ = 0;
};

}  // namespace tensortap
