#include <tensortap/verify.hpp>

#include <set>

#include "format/file_checksum.hpp"
#include "format/file_names.hpp"
#include "read/trial_data.hpp"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

class Verifier {
 public:
  explicit Verifier(hdf5::OpenFiles& files) : files_(files) {}

  void check(const WorkerLog& worker) {
    const size_t before = damage_.size();
    for (const auto& [number, attempt] : worker.attempts()) check(attempt);
    if (damage_.size() > before) return;
    try {
      worker.require_intact();  // Files that are each intact may not fit together.
    } catch (const DamagedTrial& error) {
      damage_[worker.folder()] = error.what();
    }
  }

  Verification result() const { return {seen_.size(), damage_}; }

 private:
  void check(const Attempt& attempt) {
    for (const auto& [number, segment] : attempt.segments) check(attempt, segment);
    if (!attempt.catalog.file_checksums) return;
    for (const file_names::Numbered& kind : {file_names::stats, file_names::values}) {
      for (const size_t number : kind.list(attempt.folder)) {
        const fs::path path = kind.at(attempt.folder, number);
        check(path, [&] { reading(path, [&] { check_file_checksum(path); }); });
      }
    }
  }

  void check(const Attempt& attempt, const Segment& segment) {
    std::vector<Record> records;
    check(segment.path(), [&] {
      records = segment.records_from(0);
      if (!segment.damage().empty()) throw DamagedTrial(segment.damage());
      segment.check_side_tables();
    });
    std::erase_if(records, [](const Record& each) { return each.whole == 0 || each.is_inline(); });
    std::ranges::sort(records, {}, &Record::value_file);
    for (const Record& record : records) {
      check(file_names::values.at(attempt.folder, record.value_file),
            [&] { attempt.elements(segment, record, files_); });
    }
  }

  /// Runs `read`, unless the file is known to be damaged.
  void check(const fs::path& path, const std::function<void()>& read) {
    seen_.insert(path);
    try {
      if (!damage_.contains(path)) read();
    } catch (const DamagedTrial& error) {
      damage_[path] = error.what();
    }
  }

  hdf5::OpenFiles& files_;
  std::set<fs::path> seen_;
  std::map<fs::path, std::string> damage_;
};

}  // namespace

Verification verify_trial(const fs::path& directory) {
  TrialData data(directory, {});
  Verifier verifier(data.files);
  for (const WorkerLog* worker : data.select()) verifier.check(*worker);
  Verification result = verifier.result();
  result.missing_workers = data.missing_workers();
  return result;
}

}  // namespace tensortap
