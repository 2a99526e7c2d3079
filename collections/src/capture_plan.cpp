#include <tensortap/capture_plan.hpp>

namespace tensortap {
namespace {

constexpr Roles training_roles{Role::gradient, Role::activation_gradient, Role::optimizer_variable,
                               Role::learning_rate, Role::loss_scale};

bool always_whole(std::string_view collection) {
  return collection == "losses" || collection == "metrics";
}

Request request_of(const std::optional<ReductionConfig>& reduction) {
  if (!reduction) return {.whole = true};
  return {.whole = reduction->save_raw_tensor, .statistics = reduction->requested()};
}

}  // namespace

CapturePlan::CapturePlan(HookConfig config) : config_(std::move(config)) {
  config_.check();
  for (const std::string& name : builtin_collections()) config_.get_collection(name);
  for (const std::string& pattern : config_.include_regex) {
    config_.get_collection("default").include(pattern);
  }
  for (const std::string& name : included_names()) include(name);
  for (const std::string& name : config_.flight_recorder) hold(name);
}

std::set<std::string> CapturePlan::included_names() const {
  std::set names(config_.include_collections.begin(), config_.include_collections.end());
  if (config_.save_all) names.insert("all");
  if (!config_.collections.at("default").include_regex.empty()) names.insert("default");
  if (names.empty()) names.insert("health");
  names.insert({"losses", "metrics"});
  return names;
}

const Collection& CapturePlan::find(const std::string& name) const {
  const auto found = config_.collections.find(name);
  if (found == config_.collections.end() ||
      (!builtin_roles(name) && found->second.possible_roles().empty())) {
    std::vector<std::string> known;
    for (const auto& [other, collection] : config_.collections) {
      if (other != name) known.push_back(other);
    }
    throw InvalidCollectionConfiguration(unknown_name("collection", name, known) +
                                         "; or give it a pattern, a module or a tensor");
  }
  return found->second;
}

void CapturePlan::hold(const std::string& name) {
  Entry entry{name, {}, find(name).possible_roles(), {.held = true}, config_.writes()};
  entry.schedules.fill({.save_interval = 1});
  entries_.push_back(std::move(entry));
}

void CapturePlan::include(const std::string& name) {
  Collection collection = find(name);
  const bool health = name == "health";
  if (!collection.reduction_config) {
    collection.reduction_config = config_.reduction_config;
    if (health) {
      collection.reduction_config = config_.reduction_config.value_or(ReductionConfig());
      collection.reduction_config->save_raw_tensor = false;
    }
  }
  Entry entry{name, {}, collection.possible_roles(), request_of(collection.reduction_config)};
  entry.request.whole |= always_whole(name);
  entry.own =
      config_.leads() || config_.include_workers == IncludeWorkers::all ||
      (config_.include_workers == IncludeWorkers::automatic && (health || name == "losses"));

  const bool every_step = health || name == "losses";
  const SaveConfigMode fallback =
      every_step ? SaveConfigMode{.save_interval = 1} : SaveConfigMode();
  SaveConfig settled;
  for (const Mode mode : all_modes) {
    const SaveConfigMode inherited = config_.save_config.for_mode(mode).value_or(fallback);
    settled.mode_save_configs[mode] = entry.schedules.at(static_cast<size_t>(mode)) =
        collection.save_config.for_mode(mode, inherited).value_or(inherited);
  }
  collection.save_config = settled;
  saved_.push_back(std::move(collection));
  entries_.push_back(std::move(entry));
}

std::vector<std::string> CapturePlan::unused() const {
  std::vector<std::string> names;
  for (const auto& [name, collection] : config_.collections) {
    if (!collection.include_regex.empty() && std::ranges::count(entries_, name, &Entry::name) == 0)
      names.push_back(name);
  }
  return names;
}

CapturePlan::Membership CapturePlan::enrol(TensorInfo& tensor) const {
  const auto listed = [&](const std::string& name) {
    return std::ranges::find(tensor.collections, name) != tensor.collections.end();
  };
  for (const auto& [name, collection] : config_.collections) {
    if (!listed(name) && collection.contains(tensor.name, tensor.role)) {
      tensor.collections.push_back(name);
    }
  }
  Membership membership;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (listed(entries_[i].name)) membership.push_back(static_cast<uint16_t>(i));
  }
  return membership;
}

void CapturePlan::move_to(Mode mode, int64_t step) {
  mode_ = mode;
  step_ = step;
  due_roles_ = {};
  for (Entry& entry : entries_) {
    entry.request.due = entry.schedules[static_cast<size_t>(mode)].due(step);
    if (entry.request.due) due_roles_ = due_roles_ | entry.roles;
  }
  if (!may_train(mode)) due_roles_ = due_roles_ & ~training_roles;
}

void CapturePlan::add_step(Mode mode, int64_t step) {
  for (Entry& entry : entries_) {
    if (entry.request.due || !entry.schedules[static_cast<size_t>(mode)].due(step)) continue;
    entry.request.due = true;
    due_roles_ = due_roles_ | (may_train(mode) ? entry.roles : entry.roles & ~training_roles);
  }
}

Request CapturePlan::request(const Membership& membership, Role role, bool sharded) const {
  Request request;
  if (!due_roles_.has(role)) return request;
  for (const uint16_t index : membership) {
    const Entry& entry = entries_[index];
    if (entry.request.due && (entry.own || sharded)) request |= entry.request;
  }
  return request;
}

Request CapturePlan::custom_request(const std::string& collection) const {
  if (std::ranges::count(config_.flight_recorder, collection) > 0 &&
      std::ranges::count(saved_, collection, &Collection::name) == 0) {
    return {.due = true, .held = true};
  }
  const auto found = config_.collections.find(collection);
  if (found == config_.collections.end()) return {.due = true, .whole = true};
  const auto schedule = found->second.save_config.for_mode(mode_);
  if (schedule && !schedule->due(step_)) return {};
  Request request = request_of(found->second.reduction_config);
  request.due = true;
  request.held = std::ranges::count(config_.flight_recorder, collection) > 0;
  return request;
}

}  // namespace tensortap
