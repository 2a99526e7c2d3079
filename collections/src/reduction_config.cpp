#include <tensortap/reduction_config.hpp>

namespace tensortap {

ReductionConfig ReductionConfig::from_names(const std::vector<std::string>& names) {
  ReductionConfig config;
  for (const std::string& text : names) {
    std::string_view name = to_string(parse_statistic(text));
    const bool absolute = name.starts_with("abs_");
    if (absolute) name.remove_prefix(4);
    if (name == "l1" || name == "l2") {
      (absolute ? config.abs_norms : config.norms).emplace_back(name);
    } else {
      (absolute ? config.abs_reductions : config.reductions).emplace_back(name);
    }
  }
  return config;
}

StatisticSet ReductionConfig::requested() const {
  StatisticSet set = 0;
  const auto add = [&](const std::vector<std::string>& names, const std::string& prefix) {
    for (const std::string& name : names) set |= set_of(parse_statistic(prefix + name));
  };
  add(reductions, "");
  add(norms, "");
  add(abs_reductions, "abs_");
  add(abs_norms, "abs_");
  return set;
}

}  // namespace tensortap
