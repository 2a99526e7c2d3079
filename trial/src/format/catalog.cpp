#include "format/catalog.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include <tensortap/trial_errors.hpp>
#include <tensortap/writer.hpp>

#include "format/table_checks.hpp"

namespace tensortap {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReductionConfig, reductions, abs_reductions, norms, abs_norms,
                                   save_raw_tensor, save_shape)

namespace {

constexpr size_t most_name_bytes = 4096;

std::string line(const Json& entry) {
  // A note or a fact may quote a path or a message that is not UTF-8.
  return entry.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string line(const char* kind, Json body) { return line(Json{{kind, std::move(body)}}); }

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

int64_t integer(const Json& value) {
  if (!value.is_number_integer()) throw Error("the catalog has something else for a whole number");
  return value;
}

std::vector<int64_t> integers(const Json& list) {
  std::vector<int64_t> values;
  std::ranges::transform(list, std::back_inserter(values), integer);
  return values;
}

StepCounters read_counters(const Json& list) {
  StepCounters counters;
  for (size_t i = 0; i < all_modes.size(); ++i) counters.by_mode.at(i) = integer(list.at(i));
  check_counters(counters);
  return counters;
}

Job read_job(const Json& body) {
  constexpr int64_t most_ranks = int64_t{1} << 20;
  const Job job{integer(body.value("job", Json(0))), integer(body.value("world_size", Json(0))),
                integer(body.at("writers")), body.at("time")};
  check_counters({{job.number, job.world_size, job.writers}});
  if (std::max(job.world_size, job.writers) > most_ranks) throw Error("the job has too many ranks");
  return job;
}

Rewind read_rewind(const Json& body) {
  return {integer(body.at("global_step")),
          integer(body.value("train_steps", Json(Rewind::no_limit))),
          integer(body.value("trained_steps", Json(Rewind::no_limit)))};
}

TensorInfo read_tensor(const Json& body) {
  check_name(body.at("name"));
  return {body.at("name"),
          parse_role(body.at("role").get<std::string>()),
          body.at("source"),
          body.at("operation"),
          body.at("collections"),
          body.value("consumer", ""),
          body.value("learning_rate", "")};
}

/// A gap that goes on is recorded again from time to time, with a later end.
void add_note(std::vector<Note>& notes, Note::Kind kind, const Json& body) {
  Note note{kind, body.at("text"), parse_mode(body.at("mode").get<std::string>()),
            read_counters(body.at("counters")), integer(body.at("last_step"))};
  check_counters({{note.last_step}});
  constexpr size_t most_compared = 64;
  for (Note& earlier : std::span(notes).last(std::min(notes.size(), most_compared))) {
    if (earlier.counters.by_mode != note.counters.by_mode || earlier.text != note.text) continue;
    earlier.last_step = std::max(earlier.last_step, note.last_step);
    return;
  }
  notes.push_back(std::move(note));
}

Collection read_collection(const Json& body) {
  Collection collection{.name = body.at("name"),
                        .tensor_names = body.at("tensor_names").get<std::set<std::string>>(),
                        .save_histogram = body.at("save_histogram")};
  if (const Json& reduction = body.at("reduction_config"); !reduction.is_null())
    collection.reduction_config = reduction.get<ReductionConfig>();
  for (const Json& pattern : body.at("include_regex")) collection.include(pattern);
  for (const auto& [mode, schedule] : body.at("save_config").items()) {
    const Json& end = schedule.at("end_step");
    collection.save_config.mode_save_configs[parse_mode(mode)] = {
        integer(schedule.at("save_interval")), integer(schedule.at("start_step")),
        end.is_null() ? std::nullopt : std::optional(integer(end)),
        integers(schedule.at("save_steps"))};
  }
  return collection;
}

/// JSON has no NaN or infinity, so such a number is written as {"number": "-inf"}.
Json value_json(const Fact::Value& value) {
  const double* number = std::get_if<double>(&value);
  if (number == nullptr) return std::get<std::string>(value);
  if (std::isfinite(*number)) return *number;
  return {{"number", std::isnan(*number) ? "nan" : fmt::to_string(*number)}};
}

Fact read_fact(const Json& body) {
  Fact fact{.kind = body.at("kind"),
            .subject = body.value("subject", ""),
            .location = body.value("location", ""),
            .source_line = body.value("source_line", ""),
            .mode = parse_mode(body.at("mode").get<std::string>()),
            .counters = read_counters(body.at("counters"))};
  // A later tensortap may add other types of value, which are passed over.
  for (const auto& [name, value] : body.at("values").items()) {
    if (value.is_string()) fact.values[name] = value.get<std::string>();
    if (value.is_number()) fact.values[name] = value.get<double>();
    if (value.contains("number"))
      fact.values[name] = std::strtod(value["number"].get<std::string>().c_str(), nullptr);
  }
  return fact;
}

int read_version(const Json& body) {
  const int64_t version = integer(body.at("version"));
  if (version > format_version) {
    throw UnsupportedFormat(fmt::format(
        "it has format version {}, and this tensortap reads up to {}; upgrade tensortap", version,
        format_version));
  }
  return static_cast<int>(std::max<int64_t>(version, 1));
}

}  // namespace

void check_name(const std::string& name) {
  if (name.empty() || name.size() > most_name_bytes) {
    throw ConfigError(
        fmt::format("a name must have 1 to {} bytes, not {}", most_name_bytes, name.size()));
  }
  try {
    Json(name).dump();
  } catch (const Json::type_error&) {
    throw ConfigError(fmt::format("the name '{}' is not UTF-8", name));
  }
}

namespace catalog_line {

std::string header(const Job& job) {
  return line("tensortap", {{"version", format_version}}) +
         line("start", {{"job", job.number},
                        {"world_size", job.world_size},
                        {"writers", job.writers},
                        {"time", job.started},
                        {"file_checksums", true}});
}

std::string tensor(uint32_t number, const TensorInfo& info) {
  return line("tensor", {{"number", number},
                         {"name", info.name},
                         {"role", to_string(info.role)},
                         {"source", info.source},
                         {"operation", info.operation},
                         {"collections", info.collections},
                         {"consumer", info.consumer},
                         {"learning_rate", info.learning_rate}});
}

std::string collection(const Collection& collection) {
  Json patterns = Json::array();
  for (const Pattern& pattern : collection.include_regex) patterns.push_back(pattern.text());
  Json schedules = Json::object();
  for (const auto& [mode, schedule] : collection.save_config.mode_save_configs) {
    schedules[std::string(to_string(mode))] = {{"save_interval", schedule.save_interval},
                                               {"start_step", schedule.start_step},
                                               {"end_step", or_null(schedule.end_step)},
                                               {"save_steps", schedule.save_steps}};
  }
  return line("collection", {{"name", collection.name},
                             {"include_regex", patterns},
                             {"tensor_names", collection.tensor_names},
                             {"reduction_config", or_null(collection.reduction_config)},
                             {"save_config", schedules},
                             {"save_histogram", collection.save_histogram}});
}

std::string note(const Note& note) {
  return line(note.kind == Note::Kind::gap ? "gap" : "not_observed",
              {{"text", note.text},
               {"mode", to_string(note.mode)},
               {"counters", note.counters.by_mode},
               {"last_step", note.last_step}});
}

std::string rewind(const Rewind& rewind, const StepCounters& first) {
  Json body{{"global_step", rewind.global_steps}, {"counters", first.by_mode}};
  if (rewind.train_steps != Rewind::no_limit) body["train_steps"] = rewind.train_steps;
  if (rewind.trained_steps != Rewind::no_limit) body["trained_steps"] = rewind.trained_steps;
  return line("rewind", std::move(body));
}

std::string sharded_model() { return line("sharded_model", true); }

std::string follows(size_t journal_bytes) {
  return line("follows", {{"journal_bytes", journal_bytes}});
}

std::string unsealed(size_t number, size_t bytes) {
  return line("unsealed", {{"number", number}, {"journal_bytes", bytes}});
}

std::string closed(const StepCounters& counters) {
  return line("closed", {{"counters", counters.by_mode}});
}

}  // namespace catalog_line

std::string fact_line(const Fact& fact) {
  Json body{{"kind", fact.kind},
            {"mode", to_string(fact.mode)},
            {"counters", fact.counters.by_mode},
            {"values", Json::object()}};
  for (const auto& [name, value] : fact.values) body["values"][name] = value_json(value);
  if (!fact.subject.empty()) body["subject"] = fact.subject;
  if (!fact.location.empty()) body["location"] = fact.location;
  if (!fact.source_line.empty()) body["source_line"] = fact.source_line;
  return line(body);
}

std::vector<Fact> read_facts(std::string_view lines) {
  std::vector<Fact> facts;
  for (size_t at = 0, end = 0; at < lines.size(); at = end + 1) {
    end = std::min(lines.find('\n', at), lines.size());
    facts.push_back(read_fact(Json::parse(lines.substr(at, end - at))));
  }
  return facts;
}

void Catalog::read(std::string_view text) {
  while (consumed_ < text.size()) {
    const size_t end = std::min(text.find('\n', consumed_), text.size());
    read_line(text.substr(consumed_, end - consumed_));
    consumed_ = end + 1;
  }
}

void Catalog::read_line(std::string_view line) {
  const Json entry = Json::parse(line);
  if (consumed_ == 0) {
    version = read_version(entry.at("tensortap"));
    return;
  }
  for (const auto& [kind, body] : entry.items()) {
    if (kind == "tensor") {
      const size_t number = integer(body.at("number"));
      TensorInfo info = read_tensor(body);
      if (number > tensors.size()) throw Error("the catalog skips a tensor");
      (number < tensors.size() ? tensors[number] : tensors.emplace_back()) = std::move(info);
      changed_tensors.push_back(number);
    } else if (kind == "collection") {
      collections.push_back(read_collection(body));
    } else if (kind == "gap" || kind == "not_observed") {
      add_note(notes, kind == "gap" ? Note::Kind::gap : Note::Kind::not_observed, body);
    } else if (kind == "start") {
      job = read_job(body);
      file_checksums = body.value("file_checksums", false);
    } else if (kind == "rewind") {
      rewind = read_rewind(body);
      if (body.contains("counters")) first_counters = read_counters(body["counters"]);
    } else if (kind == "sharded_model") {
      sharded_model = true;
    } else if (kind == "follows") {
      earlier_journal_bytes = integer(body.at("journal_bytes"));
    } else if (kind == "unsealed") {
      unsealed_bytes[integer(body.at("number"))] = integer(body.at("journal_bytes"));
    } else if (kind == "closed") {
      closed = read_counters(body.at("counters"));
    }
  }
}

}  // namespace tensortap
