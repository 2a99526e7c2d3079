#include <xxhash.h>

#include <cstring>

#include <tensortap/trial.hpp>
#include <tensortap/verify.hpp>

#include "fuzz.hpp"

using namespace tensortap;

namespace {

using Header = std::array<uint64_t, 6>;

/// Makes the checksums right, so that a mutation gets as far as a stranger's trial would. An input
/// that starts like a catalog becomes the only frame.
std::string as_journal(std::string_view input) {
  std::string journal(input);
  if (input.starts_with("{\"")) {
    const Header header{input.size()};
    journal.insert(0, reinterpret_cast<const char*>(header.data()), sizeof(header));
  }
  Header header{};
  for (size_t at = 0, size = 0; at + sizeof(header) <= journal.size();
       at += sizeof(header) + size) {
    std::memcpy(header.data(), &journal[at], sizeof(header));
    size = std::min(header[0] + header[1] + header[2] + header[3],
                    journal.size() - at - sizeof(header));
    if (header[5] == 0 && at > 0) break;  // Leaves a way to a frame that fails its checksum.
    header[4] = XXH3_64bits(&journal[at + sizeof(header)], size);
    header[5] = XXH3_64bits(header.data(), 40);
    std::memcpy(&journal[at], header.data(), sizeof(header));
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
    for (const Mode mode : trial.modes()) trial.tensor_names({.step = 1, .mode = mode});
    for (const TensorInfo& info : trial.tensors()) read_tensor(trial.tensor(info.name));
    for (StepReader reader(trial); reader.next();) {
      for (const Record& record : reader.records()) reader.shape(record);
    }
  });
}
