#include <tensortap/trial.hpp>

#include "read/trial_data.hpp"

namespace tensortap {
namespace {

bool has_records(const TrialData& data, uint32_t tensor, const TensorQuery& query) {
  for (WorkerLog* worker : data.select()) {
    std::vector<Stretch> stretches;
    if (!query.step) {
      stretches = worker->stretches();
    } else if (const auto found = worker->find(*query.step, query.mode)) {
      stretches = {*found};
    }
    for (const Stretch& stretch : stretches) {
      for (const Record& record : worker->records(stretch, tensor)) {
        if (stretch.segment->steps()[record.step].in(query.mode)) return true;
      }
    }
  }
  return false;
}

}  // namespace

std::string_view to_string(TrialState state) {
  return std::array{"running", "finished", "interrupted"}.at(static_cast<size_t>(state));
}

Trial::Trial(const std::filesystem::path& path, StepRange range)
    : data_(std::make_shared<TrialData>(path, range)) {}

void Trial::refresh() { data_->refresh(); }

const std::filesystem::path& Trial::path() const { return data_->path; }

TrialState Trial::state(const std::string& worker) const { return data_->state(worker); }

std::vector<std::string> Trial::workers() const {
  std::vector<std::string> names;
  for (const WorkerLog* worker : data_->select()) names.push_back(worker->name());
  return names;
}

std::vector<std::string> Trial::missing_workers() const { return data_->missing_workers(); }

bool Trial::has_departed(const std::string& worker) const {
  return data_->first(worker).departed();
}

std::vector<Note> Trial::notes() const {
  std::vector<Note> notes;
  for (const WorkerLog* worker : data_->select_intact()) {
    notes.insert(notes.end(), worker->notes().begin(), worker->notes().end());
  }
  return notes;
}

std::vector<Fact> Trial::facts() const {
  std::vector<Fact> facts;
  for (const WorkerLog* worker : data_->select_intact())
    std::ranges::move(worker->facts(), std::back_inserter(facts));
  return facts;
}

std::map<std::string, Collection> Trial::collections() const {
  std::map<std::string, Collection> collections;
  for (const WorkerLog* worker : data_->select_intact()) {
    for (const auto& [number, attempt] : worker->attempts()) {
      for (const Collection& collection : attempt.catalog.collections) {
        collections.insert_or_assign(collection.name, collection)
            .first->second.tensor_names.clear();
      }
    }
  }
  for (const TensorInfo& tensor : tensors()) {
    for (const std::string& name : tensor.collections) {
      collections.try_emplace(name, Collection{name})
          .first->second.tensor_names.insert(tensor.name);
    }
  }
  return collections;
}

const std::vector<TensorInfo>& Trial::tensors() const {
  data_->select_intact();
  return data_->tensors.infos;
}

std::vector<std::string> Trial::tensor_names(const TensorQuery& query) const {
  if (query.collection && !builtin_roles(*query.collection)) {
    std::vector<std::string> known;
    for (const auto& entry : collections()) known.push_back(entry.first);
    if (std::ranges::find(known, *query.collection) == known.end()) {
      throw InvalidCollectionConfiguration(
          printable(unknown_name("collection", *query.collection, known)));
    }
  }
  const std::vector<TensorInfo>& infos = tensors();
  const bool narrowed = query.step || query.mode != Mode::global;
  std::vector<std::string> names;
  for (const auto& [name, number] : data_->tensors.numbers) {
    const std::vector<std::string>& collections = infos[number].collections;
    const auto matches = [&name = name](const Pattern& pattern) { return pattern.matches(name); };
    if ((!query.collection || std::ranges::count(collections, *query.collection) > 0) &&
        (query.regex.empty() || std::ranges::any_of(query.regex, matches)) &&
        (!narrowed || has_records(*data_, number, query))) {
      names.push_back(name);
    }
  }
  return names;
}

bool Trial::has_tensor(std::string_view name) const {
  if (data_->tensors.numbers.contains(name)) return true;
  data_->select_intact();
  return false;
}

Tensor Trial::tensor(std::string_view name) const {
  if (!has_tensor(name))
    throw TensorUnavailable(printable(unknown_name("tensor", name, tensor_names())));
  return {data_, data_->tensors.numbers.find(name)->second};
}

std::vector<int64_t> Trial::steps(Mode mode, bool show_incomplete_steps) const {
  std::vector<int64_t> steps;
  for (const WorkerLog* worker : data_->select_intact()) {
    std::vector<int64_t> own;
    for (const Stretch& stretch : worker->stretches()) {
      for (const Step& step : stretch.steps()) {
        if (step.in(mode) && (show_incomplete_steps || data_->complete(*worker, step)))
          own.push_back(step.counters[mode]);
      }
    }
    add_steps(steps, own);
  }
  return steps;
}

std::vector<Mode> Trial::modes() const {
  std::vector<Mode> modes;
  for (const Mode mode : {Mode::train, Mode::eval, Mode::predict}) {
    if (!steps(mode, true).empty()) modes.push_back(mode);
  }
  return modes;
}

Step Trial::step(int64_t step, Mode mode) const { return data_->find(step, mode).front().step(); }

bool Trial::passed_by_all(int64_t step, Mode mode) const {
  const Place place = data_->find(step, mode).front();
  return data_->passed_by_all(*place.worker, place.step());
}

}  // namespace tensortap
