// The configuration types, with smdebug's constructors. Each checks its values at once.

#include <tensortap/hook_config.hpp>
#include <tensortap/naming.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

using Number = std::optional<int64_t>;
using Numbers = std::optional<std::vector<int64_t>>;
using Texts = std::optional<std::vector<std::string>>;
using ModeConfigs = std::map<Mode, SaveConfigMode>;
using AnySaveConfig = std::optional<std::variant<SaveConfig, ModeConfigs>>;
using OneOrMany = std::variant<std::string, std::vector<std::string>>;

SaveConfigMode schedule_of(Number interval, Number start, Number end, const Numbers& steps) {
  const SaveConfigMode schedule{interval.value_or(SaveConfigMode().save_interval),
                                start.value_or(0), end, steps.value_or(std::vector<int64_t>())};
  schedule.check();
  return schedule;
}

SaveConfig save_config_of(const AnySaveConfig& given) {
  if (!given) return {};
  const auto* modes = std::get_if<ModeConfigs>(&*given);
  return modes != nullptr ? SaveConfig{*modes} : std::get<SaveConfig>(*given);
}

void include(Collection& collection, const OneOrMany& patterns) {
  if (const auto* one = std::get_if<std::string>(&patterns))
    return include(collection, std::vector{*one});
  for (const std::string& pattern : std::get<1>(patterns)) collection.include(pattern);
}

/// Gives both schedule classes a property. On a SaveConfig it reads as for a mode that has no
/// schedule of its own, and writes to every mode.
template <typename Value, typename Shared>
void add_field(nb::class_<SaveConfigMode>& one, nb::class_<SaveConfig>& all, const char* name,
               Value SaveConfigMode::* field, Shared SaveConfig::* shared) {
  const auto set = [field](SaveConfigMode& schedule, const Value& value) {
    SaveConfigMode changed = schedule;
    changed.*field = value;
    changed.check();
    schedule = changed;
  };
  one.def_prop_rw(
      name, [field](const SaveConfigMode& schedule) { return schedule.*field; }, set,
      nb::for_setter("value"_a.none()));
  all.def_prop_rw(
      name,
      [field](const SaveConfig& config) {
        return config.for_mode(Mode::global).value_or(SaveConfigMode()).*field;
      },
      [set, shared](SaveConfig& config, const Value& value) {
        SaveConfigMode trial;
        set(trial, value);
        config.*shared = value;
        for (auto& entry : config.mode_save_configs) set(entry.second, value);
      },
      nb::for_setter("value"_a.none()));
}

void bind_schedules(nb::module_& module) {
  nb::enum_<Mode> modes(module, "Mode");
  for (const Mode mode : all_modes) modes.value(std::string(to_string(mode)).c_str(), mode);

  nb::class_<SaveConfigMode> one(module, "SaveConfigMode", "Which steps of one mode are saved.");
  one.def(
      "__init__",
      [](SaveConfigMode* self, Number interval, Number start, Number end, const Numbers& steps) {
        new (self) SaveConfigMode(schedule_of(interval, start, end, steps));
      },
      "save_interval"_a = nb::none(), "start_step"_a = nb::none(), "end_step"_a = nb::none(),
      "save_steps"_a = nb::none());

  nb::class_<SaveConfig> all(module, "SaveConfig", "Which steps are saved, by mode.");
  all.def(
      "__init__",
      [](SaveConfig* self, const std::optional<ModeConfigs>& own, Number interval, Number start,
         Number end, const Numbers& steps) {
        SaveConfig config{own.value_or(ModeConfigs())};
        if (!own || interval || start || end || steps) {
          for (const Mode mode : all_modes)
            config.mode_save_configs.emplace(mode, schedule_of(interval, start, end, steps));
        }
        new (self) SaveConfig(config);
      },
      "mode_save_configs"_a = nb::none(), "save_interval"_a = nb::none(),
      "start_step"_a = nb::none(), "end_step"_a = nb::none(), "save_steps"_a = nb::none());
  all.def_rw("mode_save_configs", &SaveConfig::mode_save_configs);

  add_field(one, all, "save_interval", &SaveConfigMode::save_interval, &SaveConfig::save_interval);
  add_field(one, all, "start_step", &SaveConfigMode::start_step, &SaveConfig::start_step);
  add_field(one, all, "end_step", &SaveConfigMode::end_step, &SaveConfig::end_step);
  add_field(one, all, "save_steps", &SaveConfigMode::save_steps, &SaveConfig::save_steps);
}

void bind_reductions(nb::module_& module) {
  nb::class_<ReductionConfig>(module, "ReductionConfig", "Saves statistics in place of elements.")
      .def(
          "__init__",
          [](ReductionConfig* self, const Texts& plain, const Texts& absolute, const Texts& norms,
             const Texts& abs_norms, bool raw, bool shape) {
            const auto list = [](const Texts& names) {
              return names.value_or(std::vector<std::string>());
            };
            const ReductionConfig config{list(plain), list(absolute), list(norms), list(abs_norms),
                                         raw,         shape};
            config.requested();
            new (self) ReductionConfig(config);
          },
          "reductions"_a = nb::none(), "abs_reductions"_a = nb::none(), "norms"_a = nb::none(),
          "abs_norms"_a = nb::none(), "save_raw_tensor"_a = false, "save_shape"_a = false)
      .def_static("from_names", &ReductionConfig::from_names, "names"_a)
      .def_rw("reductions", &ReductionConfig::reductions)
      .def_rw("abs_reductions", &ReductionConfig::abs_reductions)
      .def_rw("norms", &ReductionConfig::norms)
      .def_rw("abs_norms", &ReductionConfig::abs_norms)
      .def_rw("save_raw_tensor", &ReductionConfig::save_raw_tensor)
      .def_rw("save_shape", &ReductionConfig::save_shape);
}

void bind_collection(nb::module_& module) {
  const auto add_module = [](Collection& self, nb::handle layer, bool inputs, bool outputs) {
    self.modules.push_back({layer.ptr(), inputs, outputs});
  };
  nb::class_<Collection>(module, "Collection", "A named group of tensors that are saved alike.")
      .def(
          "__init__",
          [](Collection* self, const std::string& name, const std::optional<OneOrMany>& patterns,
             const std::optional<std::set<std::string>>& tensors,
             const std::optional<ReductionConfig>& reduction, const AnySaveConfig& save,
             bool histogram) {
            Collection collection{name,     {},        tensors.value_or(std::set<std::string>()),
                                  {},       reduction, save_config_of(save),
                                  histogram};
            if (patterns) include(collection, *patterns);
            new (self) Collection(collection);
          },
          "name"_a, "include_regex"_a = nb::none(), "tensor_names"_a = nb::none(),
          "reduction_config"_a = nb::none(), "save_config"_a = nb::none(),
          "save_histogram"_a = true)
      .def_ro("name", &Collection::name)
      .def_rw("tensor_names", &Collection::tensor_names)
      .def_rw("reduction_config", &Collection::reduction_config, nb::for_setter("value"_a.none()))
      .def_rw("save_histogram", &Collection::save_histogram)
      .def_prop_rw(
          "save_config", [](Collection& self) -> SaveConfig& { return self.save_config; },
          [](Collection& self, const AnySaveConfig& given) {
            self.save_config = save_config_of(given);
          },
          nb::for_setter("value"_a.none()))
      .def_prop_rw(
          "include_regex",
          [](const Collection& self) {
            std::vector<std::string> texts(self.include_regex.size());
            std::ranges::transform(self.include_regex, texts.begin(), &Pattern::text);
            return texts;
          },
          [](Collection& self, const OneOrMany& patterns) {
            Collection parsed;
            include(parsed, patterns);
            self.include_regex = parsed.include_regex;
          })
      .def("include", &include, "pattern"_a, "Adds the tensors in whose names a pattern is found.")
      .def("add_module_tensors", add_module, "module"_a, "inputs"_a = false, "outputs"_a = true)
      .def("add_keras_layer", add_module, "layer"_a, "inputs"_a = false, "outputs"_a = true)
      .def("_take_modules",
           [](Collection& self) {
             std::vector<std::pair<uintptr_t, std::pair<bool, bool>>> taken;
             taken.reserve(self.modules.size());
             for (const ModuleSelection& each : std::exchange(self.modules, {})) {
               taken.push_back(
                   {reinterpret_cast<uintptr_t>(each.module), {each.inputs, each.outputs}});
             }
             return taken;
           })
      .def("_include_layer", [](Collection& self, const std::string& layer, bool inputs,
                                bool outputs) { include_layer(self, layer, inputs, outputs); });
  module.def("builtin_collections", &builtin_collections);
}

void bind_hook_config(nb::module_& module) {
  nb::class_<HookConfig>(module, "HookConfig")
      .def(nb::init<>())
      .def_static("from_json_file", &HookConfig::from_json_file, "path"_a)
      .def_prop_rw(
          "save_config", [](HookConfig& self) -> SaveConfig& { return self.save_config; },
          [](HookConfig& self, const AnySaveConfig& given) {
            self.save_config = save_config_of(given);
          },
          nb::for_setter("value"_a.none()))
      .def_rw("reduction_config", &HookConfig::reduction_config, nb::for_setter("value"_a.none()))
      .def_rw("include_collections", &HookConfig::include_collections)
      .def_rw("include_regex", &HookConfig::include_regex)
      .def_rw("save_all", &HookConfig::save_all)
      .def_rw("worker", &HookConfig::worker)
      .def_rw("resume", &HookConfig::resume)
      .def_rw("dry_run", &HookConfig::dry_run)
      .def_rw("max_buffer_bytes", &HookConfig::max_buffer_bytes)
      .def_rw("max_trial_bytes", &HookConfig::max_trial_bytes)
      .def_rw("flight_recorder", &HookConfig::flight_recorder)
      .def_rw("flight_recorder_steps", &HookConfig::flight_recorder_steps)
      .def_rw("export_tensorboard", &HookConfig::export_tensorboard)
      .def_prop_rw(
          "out_dir", [](const HookConfig& self) { return self.out_dir.string(); },
          [](HookConfig& self, const std::filesystem::path& path) { self.out_dir = path; })
      .def_prop_rw(
          "tensorboard_dir", [](const HookConfig& self) { return self.tensorboard_dir.string(); },
          [](HookConfig& self, const std::filesystem::path& path) { self.tensorboard_dir = path; })
      .def_prop_ro("writes", &HookConfig::writes)
      .def("set_rank", &HookConfig::set_rank)
      .def_prop_ro("likely_worker",
                   [](HookConfig copy) {
                     copy.find_rank();
                     return copy.worker;
                   })
      .def("set_include_workers",
           [](HookConfig& self, std::string_view name) {
             self.include_workers = parse_include_workers(name);
           })
      .def("collection_names",
           [](const HookConfig& self) {
             std::vector<std::string> names;
             names.reserve(self.collections.size());
             for (const auto& entry : self.collections) names.push_back(entry.first);
             return names;
           })
      .def("get_collection", &HookConfig::get_collection, "name"_a,
           nb::rv_policy::reference_internal)
      .def("put_collection", [](HookConfig& self, const Collection& given) {
        self.get_collection(given.name) = given;
      });
}

}  // namespace

void bind_config(nb::module_& module) {
  bind_schedules(module);
  bind_reductions(module);
  bind_collection(module);
  bind_hook_config(module);
}

}  // namespace tensortap::python
