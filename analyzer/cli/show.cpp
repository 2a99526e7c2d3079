#include <fmt/ranges.h>

#include <cmath>

#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {
namespace {

constexpr size_t sparkline_width = 64;
constexpr size_t rows_shown = 20;

std::vector<Statistic> chosen_statistics(const Options& options, std::span<const Sample> samples) {
  std::vector<Statistic> chosen;
  std::ranges::transform(options.statistics, std::back_inserter(chosen), parse_statistic);
  if (!chosen.empty()) return chosen;
  for (const auto& entry : samples[0].reported) chosen.push_back(entry.first);
  if (!chosen.empty()) return chosen;
  using enum Statistic;
  if (std::ranges::all_of(samples, [](const Sample& sample) { return sample.stats.count == 1; }))
    return {mean};
  return {l2, min, max, mean, std, zero_fraction, nan_count, inf_count};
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

/// Evenly spread rows, and the two around the first NaN or infinity.
std::set<size_t> chosen_rows(std::span<const Sample> samples, bool all) {
  const size_t count = all ? samples.size() : std::min(samples.size(), rows_shown);
  std::set<size_t> rows;
  for (size_t i = 0; i < count; ++i)
    rows.insert(i * (samples.size() - 1) / std::max<size_t>(count - 1, 1));
  const size_t bad =
      std::ranges::find_if_not(samples, &Stats::all_finite, &Sample::stats) - samples.begin();
  if (bad < samples.size()) rows.insert({bad - std::min<size_t>(bad, 1), bad});
  return rows;
}

struct Table {
  const TensorInfo& info;
  std::vector<Sample> samples;
  std::vector<Statistic> statistics;
  /// One for each statistic.
  std::vector<std::vector<double>> columns{};
};

void print_as_json(const Table& table) {
  Json steps = Json::array();
  for (size_t row = 0; row < table.samples.size(); ++row) {
    const Step& step = table.samples[row].step;
    Json& entry = steps.emplace_back(Json{{"mode", to_string(step.mode)},
                                          {"step", step.mode_step()},
                                          {"global_step", step.global_step()}});
    for (size_t i = 0; i < table.statistics.size(); ++i) {
      entry[std::string(to_string(table.statistics[i]))] = json_number(table.columns[i][row]);
    }
  }
  print_json({{"tensor", table.info.name},
              {"role", to_string(table.info.role)},
              {"dtype", to_string(table.samples[0].dtype)},
              {"shape", table.samples[0].shape},
              {"steps", steps}});
}

void print_as_text(const Table& table, bool all) {
  print_line(fmt::format("{}: {}, {} [{}], {} steps", table.info.name, to_string(table.info.role),
                         to_string(table.samples[0].dtype), fmt::join(table.samples[0].shape, ","),
                         table.samples.size()));
  print_line(fmt::format("{}  {}", to_string(table.statistics[0]), sparkline(table.columns[0])));
  print_line();
  std::vector<std::vector<std::string>> rows{{"mode", "step"}};
  for (const Statistic statistic : table.statistics) rows[0].emplace_back(to_string(statistic));
  for (const size_t row : chosen_rows(table.samples, all)) {
    const Step& step = table.samples[row].step;
    rows.push_back({std::string(to_string(step.mode)), std::to_string(step.mode_step())});
    for (size_t i = 0; i < table.statistics.size(); ++i) {
      const double value = table.columns[i][row];
      const bool counts =
          table.statistics[i] >= Statistic::count && table.statistics[i] <= Statistic::inf_count;
      rows.back().push_back(counts ? fmt::format("{:.0f}", value) : fmt::format("{:.5g}", value));
    }
  }
  print_table(rows);
  if (rows.size() <= table.samples.size()) print_line("(--all prints every step)");
}

}  // namespace

int show(const Options& options) {
  const Tensor tensor = Trial(options.directory).tensor(options.tensor);
  const Mode mode = parse_mode(options.mode);
  Table table{tensor.info(), tensor.samples(mode, options.worker), {}};
  if (table.samples.empty())
    throw Error(fmt::format("'{}' was not saved at any {} step", options.tensor, to_string(mode)));
  table.statistics = chosen_statistics(options, table.samples);
  for (const Statistic statistic : table.statistics)
    table.columns.push_back(tensor.series(statistic, mode, options.worker).values);
  if (options.json()) {
    print_as_json(table);
  } else {
    print_as_text(table, options.all_steps);
  }
  return nothing_wrong;
}

}  // namespace tensortap::cli
