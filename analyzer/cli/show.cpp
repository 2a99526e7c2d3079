#include <fmt/ranges.h>

#include <cmath>

#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {
namespace {

constexpr size_t sparkline_width = 64;
constexpr size_t rows_shown = 20;

/// The steps at which a tensor, or the model, has a value in at least one column.
struct Table {
  struct Row {
    Step step;
    std::vector<std::optional<double>> cells;
    bool all_finite;
  };

  /// What the table is about, as a line of text and as JSON.
  std::string title;
  Json description;
  std::vector<Quantity> columns;
  std::vector<Row> rows{};
};

std::vector<Quantity> usual_statistics(std::span<const Sample> samples) {
  if (!samples[0].imported.empty()) {
    std::vector<Quantity> kept;
    for (int number = 0; number < statistic_count; ++number) {
      const auto statistic = static_cast<Statistic>(number);
      if (samples[0].value(statistic)) kept.emplace_back(statistic);
    }
    return kept;
  }
  using enum Statistic;
  const auto is_number = [](const Sample& sample) {
    return sample.stats.count == 1 && !sample.counts_only;
  };
  if (std::ranges::all_of(samples, is_number)) return {mean};
  return {l2, min, max, mean, std, zero_fraction, nan_count, inf_count};
}

Table tensor_table(const Tensor& tensor, std::vector<Quantity> columns, const Options& options) {
  const TensorInfo& info = tensor.info();
  const Mode mode = parse_mode(options.mode);
  const std::vector<Sample> samples = tensor.samples(mode, options.worker);
  if (samples.empty())
    throw Error(fmt::format("'{}' was not saved at any {} step", info.name, to_string(mode)));
  const Sample& first = samples[0];
  for (const Quantity column : columns) {
    if (std::ranges::none_of(samples,
                             [&](const Sample& each) { return each.value(column).has_value(); }))
      throw Error(why_unsaved(column, info.name, first.counts_only ? Record::counts_only : 0));
  }
  Table table{fmt::format("{}: {}, {} [{}]", info.name, to_string(info.role),
                          to_string(first.dtype), fmt::join(first.shape, ",")),
              {{"tensor", info.name},
               {"role", to_string(info.role)},
               {"dtype", to_string(first.dtype)},
               {"shape", first.shape}},
              columns.empty() ? usual_statistics(samples) : std::move(columns)};
  for (const Sample& sample : samples) {
    Table::Row row{sample.step, {}, sample.stats.all_finite()};
    for (const Quantity column : table.columns) row.cells.push_back(sample.value(column));
    if (std::ranges::any_of(row.cells, &std::optional<double>::has_value))
      table.rows.push_back(std::move(row));
  }
  return table;
}

Table model_table(const Trial& trial, const std::vector<Quantity>& columns,
                  const Options& options) {
  std::map<int64_t, Table::Row> rows;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (model_roles(columns[i]).empty()) {
      throw Error(fmt::format("{0} is of one tensor; name it, as in: show DIR TENSOR --stat {0}",
                              to_string(columns[i])));
    }
    for (const auto& [step, value] : model_history(trial, std::get<Derived>(columns[i]),
                                                   parse_mode(options.mode), options.worker)) {
      Table::Row& row =
          rows.try_emplace(step.global_step(), Table::Row{step, {}, true}).first->second;
      row.cells.resize(columns.size());
      row.cells[i] = value;
      row.all_finite &= std::isfinite(value);
    }
  }
  Table table{"the whole model", {{"tensor", "model"}}, columns};
  for (auto& entry : rows) table.rows.push_back(std::move(entry.second));
  return table;
}

Table table_of(const Options& options) {
  const Trial trial(options.directory);
  std::vector<Quantity> columns;
  std::ranges::transform(options.statistics, std::back_inserter(columns), parse_quantity);
  const std::string& name = options.tensor;
  if (!trial.has_tensor(name)) {
    if (const std::optional<Derived> quantity = model_quantity(name)) {
      std::erase(columns, Quantity(*quantity));
      columns.insert(columns.begin(), *quantity);
      return model_table(trial, columns, options);
    }
    if ((name.empty() || name == "model") && !columns.empty())
      return model_table(trial, columns, options);
    if (name.empty()) throw Error("name a TENSOR, or gradient_norm or weight_norm");
  }
  return tensor_table(trial.tensor(name), columns, options);
}

/// Each mark is the largest of its steps, so that spikes survive, or `!` if one is not finite.
std::string sparkline(std::span<const double> values) {
  static constexpr std::array bars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const Stats range = compute_stats({values.data(), DType::float64, Shape{std::ssize(values)}});
  const size_t width = std::min(values.size(), sparkline_width);
  std::string line;
  for (size_t mark = 0; mark < width; ++mark) {
    const size_t first = mark * values.size() / width;
    const auto group = values.subspan(first, (mark + 1) * values.size() / width - first);
    if (!std::ranges::all_of(group, [](double value) { return std::isfinite(value); })) {
      line += '!';
      continue;
    }
    const double height =
        (std::ranges::max(group) / 2 - range.min / 2) / (range.max / 2 - range.min / 2);
    line += bars.at(height > 0 ? std::lround(height * (bars.size() - 1)) : 0);
  }
  return range.finite_count() > 0 ? fmt::format("{}  {:.4g} to {:.4g}", line, range.min, range.max)
                                  : line;
}

/// Evenly spread rows, and the two around the first NaN or infinity. Update ratios are measured at
/// few steps, so the spread rows are among those that have one, if the table has that column.
std::set<size_t> chosen_rows(const Table& table, bool all) {
  const size_t ratios =
      std::ranges::find(table.columns, Quantity(Derived::update_ratio)) - table.columns.begin();
  std::vector<size_t> candidates;
  for (size_t row = 0; row < table.rows.size(); ++row) {
    if (all || ratios == table.columns.size() || table.rows[row].cells[ratios])
      candidates.push_back(row);
  }
  const size_t count = all ? candidates.size() : std::min(candidates.size(), rows_shown);
  std::set<size_t> rows;
  for (size_t i = 0; i < count; ++i)
    rows.insert(candidates[i * (candidates.size() - 1) / std::max<size_t>(count - 1, 1)]);
  const size_t bad =
      std::ranges::find(table.rows, false, &Table::Row::all_finite) - table.rows.begin();
  if (bad < table.rows.size()) rows.insert({bad - std::min<size_t>(bad, 1), bad});
  return rows;
}

std::string cell_text(Quantity column, std::optional<double> value) {
  if (!value) return "-";
  const bool counts =
      column >= Quantity(Statistic::count) && column <= Quantity(Statistic::inf_count);
  return counts ? fmt::format("{:.0f}", *value) : fmt::format("{:.5g}", *value);
}

void print_as_json(const Table& table) {
  Json json = table.description;
  Json& steps = json["steps"] = Json::array();
  for (const Table::Row& row : table.rows) {
    Json& entry = steps.emplace_back(Json{{"mode", to_string(row.step.mode)},
                                          {"step", row.step.mode_step()},
                                          {"global_step", row.step.global_step()}});
    for (size_t i = 0; i < table.columns.size(); ++i) {
      const std::optional<double>& cell = row.cells[i];
      entry[std::string(to_string(table.columns[i]))] = cell ? json_number(*cell) : Json();
    }
  }
  print_json(json);
}

void print_as_text(const Table& table, bool all) {
  print_line(fmt::format("{}, {} steps", table.title, table.rows.size()));
  std::vector<double> drawn;
  for (const Table::Row& row : table.rows) {
    if (const std::optional<double>& cell = row.cells[0]) drawn.push_back(*cell);
  }
  if (!drawn.empty())
    print_line(fmt::format("{}  {}", to_string(table.columns[0]), sparkline(drawn)));
  print_line();
  std::vector<std::vector<std::string>> lines{{"mode", "step"}};
  for (const Quantity column : table.columns) lines[0].emplace_back(to_string(column));
  for (const size_t number : chosen_rows(table, all)) {
    const Table::Row& row = table.rows[number];
    lines.push_back({std::string(to_string(row.step.mode)), std::to_string(row.step.mode_step())});
    for (size_t i = 0; i < table.columns.size(); ++i)
      lines.back().push_back(cell_text(table.columns[i], row.cells[i]));
  }
  print_table(lines);
  if (lines.size() <= table.rows.size()) print_line("(--all prints every step)");
}

}  // namespace

int show(const Options& options) {
  const Table table = table_of(options);
  if (options.json()) {
    print_as_json(table);
  } else {
    print_as_text(table, options.all_steps);
  }
  return nothing_wrong;
}

}  // namespace tensortap::cli
