#include <tensortap/job_reader.hpp>

#include "commands.hpp"
#include "output.hpp"
#include "terminal.hpp"

namespace tensortap::cli {
namespace {

/// How often a tensor was saved, and how it looked the first time.
struct Presence {
  size_t steps = 0;
  size_t whole_steps = 0;
  DType dtype = DType::float32;
  Shape shape{};
};

/// By tensor, from one pass over one worker's steps. That is far quicker than a pass for each.
std::vector<Presence> count_steps(const Trial& trial, const std::string& worker, Mode mode) {
  std::vector<Presence> counts(trial.tensors().size());
  if (counts.empty()) return counts;
  JobReader job =
      worker.empty() ? JobReader::merged_into(trial, trial.workers()[0]) : JobReader(trial, worker);
  for (ProgressBar bar; job.next(); bar.show(job.progress())) {
    const StepReader& reader = job.current();
    if (!reader.step().in(mode)) continue;
    for (const auto records : {reader.records(), reader.imported()}) {
      for (const Record& record : records) {
        Presence& presence = counts[record.tensor];
        if (presence.steps++ == 0) presence = {1, 0, record.dtype, reader.shape(record)};
        presence.whole_steps += record.whole;
      }
    }
  }
  return counts;
}

/// For a tensor that the first worker lacks.
Presence presence_in(const std::vector<Sample>& samples) {
  if (samples.empty()) return {};
  return {samples.size(), static_cast<size_t>(std::ranges::count(samples, true, &Sample::whole)),
          samples[0].dtype, samples[0].shape};
}

Json describe_tensors(const Trial& trial, const Options& options) {
  TensorQuery query{.mode = parse_mode(options.mode), .collection = options.collection};
  for (const std::string& pattern : options.patterns) query.regex.emplace_back(pattern);
  const std::vector<std::string> names = trial.tensor_names(query);
  const std::vector<Presence> counts = count_steps(trial, options.worker, query.mode);
  Json tensors = Json::array();
  for (const std::string& name : names) {
    const Tensor tensor = trial.tensor(name);
    Presence presence = counts[&tensor.info() - trial.tensors().data()];
    if (presence.steps == 0) presence = presence_in(tensor.samples(query.mode, options.worker));
    if (presence.steps == 0) continue;
    tensors.push_back({{"name", name},
                       {"role", to_string(tensor.info().role)},
                       {"dtype", to_string(presence.dtype)},
                       {"shape", presence.shape},
                       {"steps", presence.steps},
                       {"whole_steps", presence.whole_steps},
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
