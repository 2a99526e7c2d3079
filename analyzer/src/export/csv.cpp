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

std::string place_cells(std::string_view tensor, std::string_view worker, const Step& step) {
  return fmt::format(FMT_COMPILE("{},{},{},{},{}"), csv_cell(tensor), csv_cell(worker),
                     to_string(step.mode), step.mode_step(), step.global_step());
}

namespace {

/// Writes rows. The header waits for the first of them, so that nothing is written if none comes.
class CsvTable {
 public:
  CsvTable(std::ostream& out, std::span<const Quantity> columns, bool for_terminal)
      : out_(out), columns_(columns), for_terminal_(for_terminal) {}

  bool empty() const { return empty_; }

  /// Writes what `value` gives for each column, unless it gives nothing for any.
  void add_row(std::string_view tensor, std::string_view worker, const Step& step,
               const auto& value) {
    numbers_.clear();
    for (const Quantity column : columns_) {
      numbers_.push_back(',');
      if (const std::optional<double> number = value(column)) {
        fmt::format_to(fmt::appender(numbers_), FMT_COMPILE("{}"),
                       std::isnan(*number) ? NAN : *number);
      }
    }
    if (numbers_.size() == columns_.size()) return;
    if (std::exchange(empty_, false)) {
      out_ << place_columns;
      for (const Quantity column : columns_) out_ << ',' << to_string(column);
      out_ << '\n';
    }
    const std::string place = place_cells(tensor, worker, step);
    out_ << (for_terminal_ ? printable(place) : place)
         << std::string_view(numbers_.data(), numbers_.size()) << '\n';
    if (!out_) throw Error("cannot write the table");
  }

 private:
  std::ostream& out_;
  std::span<const Quantity> columns_;
  bool for_terminal_;
  bool empty_ = true;
  fmt::memory_buffer numbers_;
};

std::vector<Quantity> columns_of(const ExportOptions& options) {
  if (!options.statistics.empty()) return options.statistics;
  using enum Statistic;
  return {min, max, mean, std, l1, l2, zero_fraction, count, nan_count, inf_count};
}

}  // namespace

std::string write_csv(const Trial& trial, std::ostream& out, const ExportOptions& options) {
  const std::vector<Quantity> columns = columns_of(options);
  const std::vector<TensorInfo>& tensors = trial.tensors();
  const bool has_model_rows =
      std::ranges::any_of(columns, [](Quantity column) { return !model_roles(column).empty(); });
  CsvTable table(out, columns, options.for_terminal);
  ScopeReader reader(trial, options.scope, options.scope.tensors(trial), columns);
  size_t withheld = 0;
  while (reader.next()) {
    for (const Record* record : reader.records()) {
      bool lacks_some = false;
      table.add_row(tensors[record->tensor].name, reader.worker_of(*record), reader.step(),
                    [&](Quantity column) {
                      const std::optional<double> value = reader.value(*record, column);
                      lacks_some |= !value && model_roles(column).empty();
                      return value;
                    });
      withheld += lacks_some && record->is(Record::counts_only) ? 1 : 0;
    }
    if (!has_model_rows) continue;
    table.add_row("model", reader.job().current().worker(), reader.step(), [&](Quantity column) {
      return model_roles(column).empty()
                 ? std::nullopt
                 : model_value(std::get<Derived>(column), reader.job(), tensors);
    });
  }
  if (withheld > 0) {
    warn(fmt::format("the statistics of {} records were withheld, and are left out", withheld));
  }
  if (table.empty()) {
    throw Error(
        "these statistics were not saved of these tensors at these steps; trial-analyze ls lists "
        "what was");
  }
  return reader.obstacle();
}

}  // namespace tensortap
