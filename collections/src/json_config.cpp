// Reads smdebug's JSON configuration.

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <functional>

#include <tensortap/hook_config.hpp>
#include <tensortap/text.hpp>

#include "json_values.hpp"

namespace tensortap {
namespace {

constexpr size_t most_bytes = size_t{16} << 20;

/// What to do with each key that an object may have.
using Readers = std::map<std::string, std::function<void(const Json&)>>;

/// Runs `read`, putting `place` before the message of any error.
void within(std::string_view place, const std::function<void()>& read) {
  try {
    read();
  } catch (const ConfigError& error) {
    throw ConfigError(fmt::format("{}: {}", place, error.what()));
  }
}

void read_object(const Json& object, const Readers& readers) {
  if (!object.is_object()) {
    throw ConfigError(fmt::format("expected an object, not {}", object.type_name()));
  }
  for (const auto& item : object.items()) {
    const auto reader = readers.find(item.key());
    if (reader == readers.end()) {
      std::vector<std::string> known;
      for (const auto& entry : readers) known.push_back(entry.first);
      throw ConfigError(unknown_name("key", item.key(), known));
    }
    if (!item.value().is_null()) within(item.key(), [&] { reader->second(item.value()); });
  }
}

/// The keys that both the hook's and a collection's parameters take.
class Parameters {
 public:
  Readers readers() {
    Readers readers{
        {"include_regex", [&](const Json& v) { patterns = as_texts(v); }},
        {"reductions", [&](const Json& v) { listed_ = ReductionConfig::from_names(as_texts(v)); }},
        {"save_raw_tensor", [&](const Json& v) { raw_ = as_boolean(v); }},
        {"save_shape", [&](const Json& v) { shape_ = as_boolean(v); }},
    };
    add_schedule_readers(readers, "", any_mode_);
    for (const Mode mode : all_modes) {
      add_schedule_readers(readers, mode_prefixes.at(static_cast<size_t>(mode)), by_mode_[mode]);
    }
    return readers;
  }

  /// Applies the fields of `hook` and then these, the general ones before each mode's own.
  SaveConfig save_config(const Parameters& hook) const {
    SaveConfig config;
    for (const Mode mode : all_modes) {
      if (any_mode_.empty() && changes(mode).empty()) continue;
      SaveConfigMode& schedule = config.mode_save_configs[mode];
      for (const Changes& level : {hook.any_mode_, hook.changes(mode), any_mode_, changes(mode)}) {
        for (const auto& change : level) change(schedule);
      }
    }
    return config;
  }

  std::optional<ReductionConfig> reduction_config(const Parameters& hook) const {
    if (!listed_ && !raw_ && !shape_) return std::nullopt;
    ReductionConfig config = listed_.value_or(hook.listed_.value_or(ReductionConfig()));
    config.save_shape = shape_.value_or(hook.shape_.value_or(false));
    config.save_raw_tensor = raw_.value_or(hook.raw_.value_or(false));
    // Asking for nothing in place of the elements means asking for the elements.
    if (config.requested() == 0 && !config.save_shape && !config.save_raw_tensor)
      return std::nullopt;
    return config;
  }

  std::vector<std::string> patterns;

 private:
  using Changes = std::vector<std::function<void(SaveConfigMode&)>>;
  static constexpr std::array mode_prefixes{"global.", "train.", "eval.", "predict."};

  Changes changes(Mode mode) const {
    return by_mode_.contains(mode) ? by_mode_.at(mode) : Changes();
  }

  static void add_schedule_readers(Readers& readers, const std::string& prefix, Changes& changes) {
    const auto add = [&](const std::string& key, auto field, auto read) {
      readers[prefix + key] = [&changes, field, read](const Json& value) {
        changes.emplace_back([field, v = read(value)](SaveConfigMode& to) { to.*field = v; });
        SaveConfigMode alone;
        changes.back()(alone);
        alone.check();
      };
    };
    add("save_interval", &SaveConfigMode::save_interval, as_integer);
    add("start_step", &SaveConfigMode::start_step, as_integer);
    add("end_step", &SaveConfigMode::end_step, as_integer);
    add("save_steps", &SaveConfigMode::save_steps, [](const Json& value) {
      std::vector<int64_t> steps;
      std::ranges::transform(as_list(value), std::back_inserter(steps), as_integer);
      return steps;
    });
  }

  Changes any_mode_;
  std::map<Mode, Changes> by_mode_;
  std::optional<ReductionConfig> listed_;
  std::optional<bool> raw_;
  std::optional<bool> shape_;
};

void read_hook(const Json& object, Parameters& parameters, HookConfig& config) {
  Readers readers = parameters.readers();
  readers.insert({
      {"save_all", [&](const Json& v) { config.save_all = as_boolean(v); }},
      {"include_workers",
       [&](const Json& v) {
         config.include_workers = parse_include_workers(squashed(as_text(v)));
       }},
      {"export_tensorboard", [&](const Json& v) { config.export_tensorboard = as_boolean(v); }},
      {"tensorboard_dir", [&](const Json& v) { config.tensorboard_dir = as_text(v); }},
      {"dry_run", [&](const Json& v) { config.dry_run = as_boolean(v); }},
      {"resume", [&](const Json& v) { config.resume = as_boolean(v); }},
      {"max_buffer_bytes", [&](const Json& v) { config.max_buffer_bytes = as_size(v); }},
      {"max_trial_bytes", [&](const Json& v) { config.max_trial_bytes = as_size(v); }},
      {"flight_recorder", [&](const Json& v) { config.flight_recorder = as_texts(v); }},
      {"flight_recorder_steps",
       [&](const Json& v) { config.flight_recorder_steps = as_integer(v); }},
  });
  read_object(object, readers);
  config.include_regex = parameters.patterns;
  config.save_config = parameters.save_config({});
  config.reduction_config = parameters.reduction_config({});
}

void read_collection(const Json& object, const Parameters& hook, HookConfig& config) {
  Collection collection;
  Parameters parameters;
  Readers readers = parameters.readers();
  readers["save_histogram"] = [&](const Json& v) { collection.save_histogram = as_boolean(v); };
  const Json* block = nullptr;
  read_object(object, {{"CollectionName", [&](const Json& v) { collection.name = as_text(v); }},
                       {"CollectionParameters", [&](const Json& v) { block = &v; }}});
  if (collection.name.empty()) throw ConfigError("an entry has no CollectionName");
  within(collection.name, [&] {
    if (config.collections.contains(collection.name)) throw ConfigError("it is listed twice");
    if (block != nullptr) read_object(*block, readers);
    for (const std::string& pattern : parameters.patterns) collection.include(pattern);
  });
  collection.save_config = parameters.save_config(hook);
  collection.reduction_config = parameters.reduction_config(hook);
  config.include_collections.push_back(collection.name);
  config.collections.emplace(collection.name, collection);
}

Json parse(std::string_view text) {
  if (text.size() > most_bytes)
    throw ConfigError(fmt::format("a configuration may have at most {} MiB", most_bytes >> 20));
  check_nesting(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind.number] text"
    throw ConfigError(fmt::format("not valid JSON: {}", message.substr(message.find(' ') + 1)));
  }
}

}  // namespace

HookConfig HookConfig::from_json(std::string_view text) {
  const Json document = parse(text);
  HookConfig config;
  Parameters hook;
  const Json* list = nullptr;
  read_object(document, {{"LocalPath", [&](const Json& v) { config.out_dir = as_text(v); }},
                         {"S3OutputPath", [](const Json& /*uploads are the platform's job*/) {}},
                         {"HookParameters", [&](const Json& v) { read_hook(v, hook, config); }},
                         {"CollectionConfigurations", [&](const Json& v) { list = &v; }}});
  if (list != nullptr) {
    within("CollectionConfigurations", [&] {
      if (!list->is_array()) {
        throw ConfigError(fmt::format("expected an array, not {}", list->type_name()));
      }
      for (const Json& entry : *list) read_collection(entry, hook, config);
    });
  }
  config.check();
  return config;
}

HookConfig HookConfig::from_json_file(std::filesystem::path path) {
  if (path.empty()) {
    const char* variable = std::getenv("SMDEBUG_CONFIG_FILE_PATH");
    if (variable == nullptr) {
      throw ConfigError("no configuration file: pass its path or set SMDEBUG_CONFIG_FILE_PATH");
    }
    path = variable;
  }
  HookConfig config;
  within(path.string(), [&] {
    std::ifstream file(path);
    if (!file || std::filesystem::is_directory(path)) {
      throw ConfigError(std::generic_category().message(file ? EISDIR : errno));
    }
    std::string text;
    for (char c = 0; text.size() <= most_bytes && file.get(c);) text += c;
    config = from_json(text);
  });
  return config;
}

}  // namespace tensortap
