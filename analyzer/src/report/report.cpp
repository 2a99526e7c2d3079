// Turns a survey and an analysis into the JSON that the page's scripts draw.
#include <tensortap/report.hpp>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <numeric>

#include <tensortap/summary.hpp>

#include "files/draft.hpp"
#include "page.hpp"
#include "survey.hpp"

namespace tensortap {
namespace {

using Json = nlohmann::json;

// Together these keep the page under 5 MB. A byte of text takes 6 at most, and a number 11, so the
// heat maps come to 3 x 200 x (400 x 11 + 120 x 6) bytes, or 3.1 MB.
constexpr size_t most_rows = 200;
constexpr size_t most_name_bytes = 120;
constexpr size_t most_text_bytes = 2000;
constexpr size_t bytes_for_a_chart = 150'000;
constexpr size_t bytes_for_findings = 300'000;
constexpr size_t bytes_for_notes = 50'000;
constexpr size_t bytes_for_tensors = 1'000'000;

/// JSON that can stand inside a script element.
std::string embeddable(const Json& json) {
  std::string text;
  for (const char c : json.dump(-1, ' ', false, Json::error_handler_t::replace))
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return text;
}

/// Leaves out the middle of a long text, between whole characters.
std::string shortened(std::string_view text, size_t most = most_name_bytes) {
  if (text.size() <= most) return std::string(text);
  const auto continues = [&](size_t place) { return (text[place] & 0xc0) == 0x80; };
  size_t head = most / 2;
  size_t tail = text.size() - most / 2 + 3;
  while (head > 0 && continues(head)) --head;
  while (tail < text.size() && continues(tail)) ++tail;
  return fmt::format("{}…{}", text.substr(0, head), text.substr(tail));
}

/// As many items as fit in a number of bytes, and a count of the rest.
struct BoundedList {
  size_t bytes_left;
  Json items = Json::array();
  size_t omitted = 0;

  void add(Json item) {
    const size_t size = embeddable(item).size() + 1;
    if (omitted > 0 || size > bytes_left) {
      ++omitted;
    } else {
      bytes_left -= size;
      items.push_back(std::move(item));
    }
  }
  Json json() const { return {{"items", items}, {"omitted", omitted}}; }
};

Json findings_of(const Analysis& analysis, const Axis& axis) {
  BoundedList list{bytes_for_findings};
  for (const Finding& finding : analysis.findings) {
    list.add({{"rule", shortened(finding.rule)},
              {"severity", to_string(finding.severity)},
              {"place", shortened(describe_place(finding.step, finding.worker))},
              {"column", axis.column_of(finding.step)},
              {"message", shortened(finding.message, most_text_bytes)},
              {"advice", finding.consequence ? "" : shortened(finding.advice, most_text_bytes)},
              {"consequence", finding.consequence}});
  }
  return list.json();
}

Json rules_of(const Analysis& analysis) {
  BoundedList list{bytes_for_notes};
  for (const RuleOutcome& rule : analysis.rules) {
    list.add({{"name", shortened(rule.name)},
              {"status", to_string(rule.status)},
              {"needs", shortened(rule.needs, most_text_bytes)}});
  }
  return list.json();
}

/// What the verdict rests on.
Json coverage_of(const Coverage& coverage) {
  return {{"steps", coverage.steps},
          {"savedSteps", coverage.saved_steps},
          {"limits", shortened(fmt::to_string(fmt::join(coverage.limits, " ")), most_text_bytes)}};
}

/// The parts of the page that show tensors.
struct Pictures {
  const std::vector<TensorInfo>& tensors;
  std::vector<Profile> profiles;
  /// The tensors' numbers, in order of execution.
  std::vector<size_t> order;

  Json chart(Role role) const {
    BoundedList list{bytes_for_a_chart};
    for (const size_t tensor : order) {
      if (tensors[tensor].role != role) continue;
      for (const auto& [mode, points] : profiles[tensor].curves) {
        Json columns = Json::array();
        for (const Point& point : points) {
          const double mean = point.sum / static_cast<double>(point.count);
          columns.push_back(point.count == 0 && !point.non_finite
                                ? ""
                                : fmt::format("{:.6g} {:.6g} {:.6g} {:d}", point.low, mean,
                                              point.high, point.non_finite));
        }
        list.add({{"name", shortened(tensors[tensor].name)},
                  {"mode", to_string(mode)},
                  {"points", columns}});
      }
    }
    return list.json();
  }

  /// Where there are too many tensors, neighbours share a row.
  Json heat_map(Strip Profile::* strip, Roles roles = ~Roles()) const {
    std::vector<size_t> members;
    std::ranges::copy_if(order, std::back_inserter(members), [&](size_t tensor) {
      return roles.has(tensors[tensor].role) && !(profiles[tensor].*strip).cells.empty();
    });
    Json rows = Json::array();
    const size_t share = (members.size() + most_rows - 1) / most_rows;
    for (size_t first = 0; first < members.size(); first += share) {
      const auto group = std::span(members).subspan(first, std::min(share, members.size() - first));
      Strip merged;
      for (const size_t tensor : group) merged.merge(profiles[tensor].*strip);
      rows.push_back({{"name", shortened(tensors[group[0]].name)},
                      {"others", group.size() - 1},
                      {"cells", fmt::format("{:.3g}", fmt::join(merged.cells, " "))}});
    }
    return rows;
  }

  /// Those with a NaN or an infinity come first, so that they are never the ones left out.
  Json table() const {
    std::vector<size_t> listed = order;
    std::ranges::stable_sort(listed, {}, [&](size_t tensor) {
      const std::optional<Step>& first = profiles[tensor].first_non_finite;
      return first ? first->global_step() : std::numeric_limits<int64_t>::max();
    });
    const auto number = [](bool known, double value) {
      return known ? fmt::format("{:.4g}", std::isnan(value) ? NAN : value) : "";
    };
    BoundedList list{bytes_for_tensors};
    for (const size_t tensor : listed) {
      const Profile& profile = profiles[tensor];
      list.add(Json::array(
          {shortened(tensors[tensor].name), to_string(tensors[tensor].role),
           fmt::format("{} [{}]", to_string(profile.dtype), fmt::join(profile.shape, ", ")),
           profile.records, number(profile.elements.count > 0, profile.elements.low),
           number(profile.elements.count > 0, profile.elements.high),
           number(profile.last_norm.has_value(), profile.last_norm.value_or(0)),
           profile.first_non_finite ? describe_place(*profile.first_non_finite, {}) : ""}));
    }
    return list.json();
  }
};

Pictures pictures_of(const Trial& trial, std::vector<Profile> profiles) {
  std::vector<size_t> order(profiles.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t tensor) { return profiles[tensor].records == 0; });
  std::ranges::stable_sort(order, {}, [&](size_t tensor) { return profiles[tensor].order; });
  return {trial.tensors(), std::move(profiles), std::move(order)};
}

}  // namespace

void write_report(const Trial& trial, const Analysis& analysis, const std::filesystem::path& file,
                  const std::function<void(double)>& progress) {
  const Draft draft(file, Draft::Replaces::a_file);
  const Axis axis(trial);
  const Pictures pictures = pictures_of(trial, survey(trial, axis, progress));
  const Json inactive = pictures.heat_map(&Profile::inactive);
  const Json data{{"summary", shortened(summary_of(trial), most_text_bytes)},
                  {"faulty", analysis.found_fault()},
                  {"inconclusive", analysis.inconclusive},
                  {"restsOn", coverage_of(analysis.rests_on)},
                  {"findings", findings_of(analysis, axis)},
                  {"rules", rules_of(analysis)},
                  {"axis", {{"mode", to_string(axis.mode())}, {"edges", axis.edges()}}},
                  {"losses", pictures.chart(Role::loss)},
                  {"learningRates", pictures.chart(Role::learning_rate)},
                  {"gradients", pictures.heat_map(&Profile::size, {Role::gradient})},
                  {"activations", pictures.heat_map(&Profile::size, ~Roles{Role::gradient})},
                  {"inactive", inactive},
                  {"zeros", inactive.empty() ? pictures.heat_map(&Profile::zeros) : Json::array()},
                  {"tensors", pictures.table()}};
  constexpr std::string_view marker = "{{data}}";
  const size_t place = report_page.find(marker);
  write_file(draft.path(), [&](std::ostream& out) {
    out << report_page.substr(0, place) << embeddable(data)
        << report_page.substr(place + marker.size());
  });
  draft.publish();
}

}  // namespace tensortap
