#include <tensortap/analysis.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {

int list_rules(const Options& options) {
  Json json = Json::array();
  for (const RuleSpec& rule : builtin_rules()) {
    Json defaults = Json::object();
    std::vector<std::vector<std::string>> rows;
    for (const RuleSpec::Parameter& parameter : rule.parameters) {
      defaults[parameter.name] = parameter.default_value;
      rows.push_back({parameter.name + "=" + parameter.default_value, parameter.meaning});
    }
    json.push_back({{"name", rule.name},
                    {"severity", to_string(rule.severity)},
                    {"criterion", rule.criterion},
                    {"parameters", defaults}});
    if (options.json()) continue;
    if (json.size() > 1) print_line();
    print_line(fmt::format("{} ({})", rule.name, to_string(rule.severity)));
    print_paragraph(rule.criterion, 2);
    print_table(rows, 4);
  }
  if (options.json()) print_json({{"rules", json}});
  return nothing_wrong;
}

}  // namespace tensortap::cli
