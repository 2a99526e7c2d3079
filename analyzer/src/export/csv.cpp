#include <fmt/compile.h>

#include <cmath>
#include <utility>

#include "formats.hpp"

namespace tensortap {

std::string csv_cell(std::string_view text) {
  // An apostrophe gets one too, or else '=1 would come out like =1.
  std::string cell = text.find_first_of("=+-@\t\r\n'") == 0 ? "'" : "";
  if (text.find_first_of(",;\t\"\r\n") == std::string_view::npos) return cell.append(text);
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return fmt::format("\"{}\"", cell);
}

std::string place_cells(const std::string& tensor, const Reading& reading) {
  return fmt::format("{},{},{},{},{}", csv_cell(tensor), csv_cell(reading.worker),
                     to_string(reading.step.mode), reading.step.mode_step(),
                     reading.step.global_step());
}

std::string write_csv(const Trial& trial, std::ostream& out, const ExportOptions& options) {
  std::vector<Statistic> statistics = options.statistics;
  if (statistics.empty()) {
    using enum Statistic;
    statistics = {min, max, mean, std, l1, l2, zero_fraction, count, nan_count, inf_count};
  }
  // The header waits for the first row, so that nothing is written if there is none.
  std::string header(place_columns);
  for (const Statistic statistic : statistics) header += fmt::format(",{}", to_string(statistic));
  const std::vector<TensorInfo>& tensors = trial.tensors();
  fmt::memory_buffer numbers;
  const auto write_row = [&](const Reading& reading) {
    if (!header.empty()) out << std::exchange(header, {}) << '\n';
    numbers.clear();
    for (const Statistic statistic : statistics) {
      numbers.push_back(',');
      if (const std::optional<double> value = reading.value(statistic))
        fmt::format_to(fmt::appender(numbers), FMT_COMPILE("{}"),
                       std::isnan(*value) ? NAN : *value);
    }
    const std::string place = place_cells(tensors[reading.record.tensor].name, reading);
    out << (options.for_terminal ? printable(place) : place)
        << std::string_view(numbers.data(), numbers.size()) << '\n';
    if (!out) throw Error("cannot write the table");
  };
  std::string obstacle =
      for_each_reading(trial, options.scope, options.scope.tensors(trial), write_row);
  if (!header.empty())
    throw Error(
        "nothing was saved of these tensors at these steps; trial-analyze ls lists what was");
  return obstacle;
}

}  // namespace tensortap
