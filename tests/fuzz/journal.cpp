#include <xxhash.h>

#include <cstring>
#include <numeric>

#include <tensortap/trial.hpp>
#include <tensortap/verify.hpp>

#include "fuzz.hpp"

using namespace tensortap;

namespace {

/// Makes the checksums right, so that a mutation gets as far as a stranger's trial would. An input
/// that starts like a catalog becomes the only frame.
std::string as_journal(std::string_view input) {
  std::string journal(input);
  if (input.starts_with("{\"")) {
    const std::array<uint64_t, 6> header{input.size()};
    journal.insert(0, reinterpret_cast<const char*>(header.data()), sizeof(header));
  }
  // From format 3 on, every frame but the first has seven tables and not four.
  const bool side_tables = input.find("\"version\":3") != std::string_view::npos;
  for (size_t at = 0, tables = 4;; tables = side_tables ? 7 : 4) {
    std::vector<uint64_t> header(tables + 2);
    const size_t start = at + std::span(header).size_bytes();
    if (start > journal.size()) break;
    std::memcpy(header.data(), &journal[at], start - at);
    if (header.back() == 0 && at > 0) break;  // Leaves a way to a frame that fails its checksum.
    const size_t size = std::min(std::accumulate(header.begin(), header.end() - 2, size_t{0}),
                                 journal.size() - start);
    header[tables] = XXH3_64bits(&journal[start], size);
    header.back() = XXH3_64bits(header.data(), start - at - sizeof(uint64_t));
    std::memcpy(&journal[at], header.data(), start - at);
    at = start + size;
  }
  return journal;
}

/// An Error is an answer, so long as it is safe to print.
void attempt(const auto& read) {
  try {
    read();
  } catch (const Error& error) {
    require(printable(error.what()) == error.what());
  }
}

void read_tensor(const Tensor& tensor) {
  attempt([&] { tensor.series(Statistic::l2); });
  for (const int64_t step : tensor.steps(Mode::global, true)) {
    attempt([&] { tensor.reduction_values(step); });
    attempt([&] { tensor.timestamps(step); });
    attempt([&] {
      const Array value = tensor.value(step);
      require(value.bytes.size() == value.view().count() * size_of(value.dtype));
    });
  }
}

}  // namespace

void fuzz(std::string_view input) {
  scratch_file("worker_0/attempt_000000/journal_000000.log", as_journal(input));
  attempt([] { verify_trial(scratch()); });
  attempt([] {
    const Trial trial(scratch());
    trial.collections();
    trial.missing_workers();
    attempt([&] { trial.facts(); });
    for (const Mode mode : trial.modes()) trial.tensor_names({.step = 1, .mode = mode});
    for (const TensorInfo& info : trial.tensors()) read_tensor(trial.tensor(info.name));
    for (StepReader reader(trial); reader.next();) {
      for (const Record& record : reader.records()) {
        reader.shape(record);
        require(reader.measurement(record, MeasurementKind::update_size).size() <= 1);
        const auto units = reader.measurement(record, MeasurementKind::inactive_units);
        require(units.empty() || units.size() == activity_levels.size());
      }
    }
  });
}
