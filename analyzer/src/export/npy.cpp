#include <fmt/format.h>

#include "files/draft.hpp"
#include "formats.hpp"

namespace tensortap {
namespace {

constexpr size_t most_letters_kept = 100;

/// NumPy's code for each DType, in order, or null where it has no such type.
constexpr std::array<const char*, dtype_count> type_codes{
    "<f8", "<f4", "<f2", nullptr, nullptr, nullptr, "|i1", "<i2", "<i4",
    "<i8", "|u1", "<u2", "<u4",   "<u8",   "|b1",   "<c8", "<c16"};

/// Version 1.0 of the format, whose header is padded to a multiple of 64 bytes.
void write_npy(const std::filesystem::path& path, Array array) {
  if (type_codes.at(static_cast<size_t>(array.dtype)) == nullptr)
    array = Array::float32_of(array.view());
  std::string sizes;
  for (const int64_t size : array.shape) sizes += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}",
                                   type_codes.at(static_cast<size_t>(array.dtype)), sizes);
  constexpr std::string_view magic("\x93NUMPY\x01\x00", 8);
  header.append(63 - (magic.size() + 2 + header.size()) % 64, ' ').append("\n");
  write_file(path, [&](std::ostream& out) {
    out << magic << static_cast<char>(header.size() % 256) << static_cast<char>(header.size() / 256)
        << header;
    out.write(reinterpret_cast<const char*>(array.bytes.data()), std::ssize(array.bytes));
  });
}

/// The number keeps tensors apart, also where the file system ignores case. The rest is a hint.
std::string folder_of(uint32_t number, const std::string& name) {
  std::string hint = name.substr(0, most_letters_kept);
  const auto unsafe = [](char c) {
    return (c < '0' || c > '9') && (c < 'A' || c > 'Z') && (c < 'a' || c > 'z');
  };
  std::ranges::replace_if(hint, unsafe, '_');
  return fmt::format("{:04}_{}", number, hint);
}

/// Writes a file for each part, since they need not have one shape, and adds them to the index.
void write_parts(const Trial& trial, const ScopeReader& reader, const Record& record,
                 const std::filesystem::path& root, std::ostream& index) {
  const std::string& name = trial.tensors()[record.tensor].name;
  const Tensor tensor = trial.tensor(name);
  const Step& step = reader.step();
  const std::string worker(reader.worker_of(record));
  const auto folder = std::filesystem::path(folder_of(record.tensor, name)) / worker;
  create_directories(root / folder);
  const size_t parts = tensor.sample(step.mode_step(), step.mode, worker).parts;
  for (size_t part = 0; part < parts; ++part) {
    const auto file = folder / fmt::format("{}_{:06}{}.npy", to_string(step.mode), step.mode_step(),
                                           parts > 1 ? fmt::format("_part{}", part) : "");
    write_npy(root / file, tensor.value(step.mode_step(), step.mode, worker, part));
    index << fmt::format("{},{},{}\n", place_cells(name, worker, step), part,
                         csv_cell(file.string()));
  }
}

}  // namespace

std::string write_npy_files(const Trial& trial, const std::filesystem::path& directory,
                            const Scope& scope) {
  create_directory(directory);
  ScopeReader reader(trial, scope, scope.tensors(trial));
  bool any = false;
  write_file(directory / "index.csv", [&](std::ostream& index) {
    index << place_columns << ",part,file\n";
    while (reader.next()) {
      for (const Record* record : reader.records()) {
        if (record->whole == 0) continue;
        any = true;
        write_parts(trial, reader, *record, directory, index);
      }
    }
  });
  if (!any) {
    throw Error(
        "none of these tensors was saved whole at these steps; export their statistics as CSV");
  }
  return reader.obstacle();
}

}  // namespace tensortap
