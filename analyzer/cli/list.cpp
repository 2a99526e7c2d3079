#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {
namespace {

Json describe_tensors(const Trial& trial, const Options& options) {
  TensorQuery query{.mode = parse_mode(options.mode), .collection = options.collection};
  for (const std::string& pattern : options.patterns) query.regex.emplace_back(pattern);
  Json tensors = Json::array();
  for (const std::string& name : trial.tensor_names(query)) {
    const Tensor tensor = trial.tensor(name);
    const std::vector<Sample> samples = tensor.samples(query.mode, options.worker);
    if (samples.empty()) continue;
    tensors.push_back({{"name", name},
                       {"role", to_string(tensor.info().role)},
                       {"dtype", to_string(samples.front().dtype)},
                       {"shape", samples.front().shape},
                       {"steps", samples.size()},
                       {"whole_steps", std::ranges::count(samples, true, &Sample::whole)},
                       {"collections", tensor.info().collections}});
  }
  return tensors;
}

std::string_view kind_of(const Note& note) {
  return note.kind == Note::Kind::gap ? "gap" : "not observed";
}

Json to_json(const Trial& trial, const Json& tensors) {
  Json json{{"path", trial.path().string()},
            {"state", to_string(trial.state())},
            {"workers", trial.workers()},
            {"steps", Json::object()},
            {"tensors", tensors},
            {"notes", Json::array()}};
  for (const auto& [mode, count] : steps_by_mode(trial))
    json["steps"][std::string(to_string(mode))] = count;
  for (const Note& note : trial.notes()) {
    json["notes"].push_back({{"kind", kind_of(note)},
                             {"mode", to_string(note.mode)},
                             {"step", note.counters[note.mode]},
                             {"worker", note.worker},
                             {"text", note.text}});
  }
  return json;
}

}  // namespace

int list(const Options& options) {
  const Trial trial(options.directory);
  const Json tensors = describe_tensors(trial, options);
  if (options.json()) {
    print_json(to_json(trial, tensors));
    return nothing_wrong;
  }
  print_line(summary_of(trial));
  print_line();
  std::vector<std::vector<std::string>> rows{
      {"tensor", "role", "dtype", "shape", "steps", "whole"}};
  for (const Json& tensor : tensors) {
    rows.push_back({tensor["name"], tensor["role"], tensor["dtype"], tensor["shape"].dump(),
                    tensor["steps"].dump(), tensor["whole_steps"].dump()});
  }
  print_table(rows);
  const std::vector<Note> notes = trial.notes();
  if (!notes.empty()) print_line();
  for (const Note& note : notes) {
    print_line(fmt::format("{}, first at {} step {} on {}: {}", kind_of(note), to_string(note.mode),
                           note.counters[note.mode], note.worker, note.text));
  }
  return nothing_wrong;
}

}  // namespace tensortap::cli
