#include "trial_checks.hpp"

#include <fmt/ranges.h>

#include <tensortap/text.hpp>

namespace tensortap {
namespace {

/// The end of a run comes after every tensor of its step.
constexpr uint32_t after_all_tensors = std::numeric_limits<uint32_t>::max();
constexpr size_t most_message_bytes = 600;
constexpr size_t most_unseen_named = 3;
constexpr size_t most_unseen_bytes = 160;

/// `text` on one line, cut at a character's edge if it is longer than `most` bytes.
std::string one_line(std::string_view text, size_t most) {
  std::string line(trimmed(text));
  std::ranges::replace(line, '\n', ' ');
  if (line.size() <= most) return line;
  while (most > 0 && (line[most] & 0xc0) == 0x80) --most;
  return line.substr(0, most) + "...";
}

std::string sentence(std::string text) { return text.ends_with('.') ? text : text += '.'; }

Step step_of(const Fact& fact) {
  const bool among_training = fact.mode == Mode::global && fact.counters[Mode::train] > 0;
  return {.counters = fact.counters, .mode = among_training ? Mode::train : fact.mode};
}

Finding exception_finding(const Fact& fact) {
  std::string message = fact.text("type").empty() ? "An exception" : fact.text("type");
  message += " ended the run";
  if (!fact.location.empty()) message += " at " + fact.location;
  if (const std::string said = one_line(fact.text("message"), most_message_bytes); !said.empty())
    message += ": " + said;
  message = sentence(message);
  const std::string shapes = fact.text("input_shapes");
  if (!fact.subject.empty()) {
    message += fmt::format(" It came from the layer {}{}.", fact.subject,
                           shapes.empty() ? "" : ", whose inputs had the shapes " + shapes);
  }
  const std::string line = one_line(fact.source_line, most_message_bytes);
  return {"",
          step_of(fact),
          after_all_tensors,
          message,
          "exception",
          Severity::error,
          fact.worker,
          line.empty() ? "The program's own output has the details."
                       : fmt::format("Start from that line: {}", line)};
}

/// When one rank dies, the collectives of the others throw.
bool lost_a_peer(const Fact& exception) {
  static const Pattern lost(R"((?i)connection (closed|reset) by (remote )?peer|ncclRemoteError)");
  return lost.matches(exception.text("message"));
}

/// How each worker's last attempt ended, unless that was by choice.
void add_endings(const Trial& trial, std::span<const Fact> facts, const CountsByWorker& counts,
                 std::vector<Finding>& findings) {
  const auto interrupted = [&](const std::string& worker, const Step& step, std::string message) {
    findings.push_back({"", step, after_all_tensors, std::move(message), "interrupted",
                        Severity::warning, worker,
                        "Look in the job's log for a time limit, a preemption, or memory that ran "
                        "out. resume=True carries the trial on."});
  };
  std::set<std::string> explained;
  const auto is_news = [&](const Fact& fact, std::string_view kind) {
    return fact.kind == kind && !fact.from_earlier_attempt && explained.insert(fact.worker).second;
  };
  std::vector<Finding> bystanders;
  for (const Fact& fact : facts) {
    if (!is_news(fact, fact_kind::exception)) continue;
    (lost_a_peer(fact) ? bystanders : findings).push_back(exception_finding(fact));
  }
  for (const Fact& fact : facts) {
    if (is_news(fact, fact_kind::program_ended) && fact.text("by") == "sigterm")
      interrupted(fact.worker, step_of(fact), "SIGTERM ended the run.");
  }
  for (const auto& [worker, count] : counts) {
    if (trial.state(worker) != TrialState::interrupted || explained.contains(worker)) continue;
    interrupted(worker, count.last.value_or(Step()),
                fmt::format("The run was killed, or died without closing its hook. {}",
                            count.last ? "This is its last saved step." : "It saved no step."));
  }
  if (findings.empty()) findings = std::move(bystanders);
}

/// Says which of the kinds of tensor that the rules live on were seldom or never saved.
void add_scarce_roles(const StepCounts& count, std::vector<std::string>& limits) {
  if (count.training == 0) return limits.push_back("No training step was saved.");
  std::map<int64_t, std::vector<std::string_view>> scarce;
  for (const auto& [role, name] : {std::pair{Role::loss, "loss"},
                                   {Role::weight, "weights"},
                                   {Role::gradient, "gradients"},
                                   {Role::layer_output, "layers"}}) {
    if (2 * count.with.at(role) < count.training) scarce[count.with.at(role)].emplace_back(name);
  }
  for (const auto& [steps, names] : scarce) {
    limits.push_back(steps == 0 ? fmt::format("The trial has no {}.", fmt::join(names, ", no "))
                                : fmt::format("Only {} of {} saved training steps have the {}.",
                                              steps, count.training, fmt::join(names, ", the ")));
  }
}

}  // namespace

std::vector<Finding> faults_of_the_run(const Trial& trial, std::span<const Fact> facts,
                                       const CountsByWorker& counts) {
  std::vector<Finding> findings;
  add_endings(trial, facts, counts, findings);
  for (const std::string& worker : trial.missing_workers()) {
    findings.push_back({"",
                        {},
                        0,
                        fmt::format("The job had {}, and the trial has nothing from it.", worker),
                        "missing_worker",
                        Severity::warning,
                        worker,
                        "Copy its folder here if its host wrote to another disk. Otherwise its log "
                        "says why it never took a step."});
  }
  for (const Note& note : trial.notes()) {
    if (note.kind != Note::Kind::gap) continue;
    const int64_t span = note.last_step - note.counters[Mode::global];
    findings.push_back(
        {"",
         {.counters = note.counters, .mode = note.mode},
         0,
         fmt::format("The trial lacks data from here{}: {}",
                     span > 0 ? fmt::format(" for {} steps", span + 1) : "", note.text),
         "capture_gap",
         Severity::warning,
         note.worker,
         "The rules could not see what is missing."});
  }
  return findings;
}

Coverage coverage_of(const Trial& trial, std::span<const Fact> facts,
                     const CountsByWorker& counts) {
  StepCounts fullest;
  for (const auto& [worker, count] : counts) {
    if (std::tie(count.training, count.saved) > std::tie(fullest.training, fullest.saved))
      fullest = count;
  }
  if (!fullest.last || trial.tensors().empty()) return {.limits = {"The trial has no tensors."}};
  Coverage coverage{fullest.last->global_step() + 1, fullest.saved};
  std::vector<std::string>& limits = coverage.limits;
  if (trial.state() == TrialState::running) limits.emplace_back("The run is still going.");
  if (coverage.saved_steps < coverage.steps)
    limits.push_back(fmt::format("The trial has {} of the first {} steps.", coverage.saved_steps,
                                 coverage.steps));
  add_scarce_roles(fullest, limits);
  if (fullest.short_of_shards > 0)
    limits.push_back(fmt::format("At {} steps, tensors were judged by only some of their shards.",
                                 fullest.short_of_shards));
  if (std::ranges::count(facts, fact_kind::guessed_loss_scale, &Fact::kind) > 0)
    limits.emplace_back(
        "The loss scale was guessed, so the gradients' sizes may be off; wrap_scaler declares it.");
  const std::vector<Note> notes = trial.notes();
  if (const auto gap = std::ranges::find(notes, Note::Kind::gap, &Note::kind); gap != notes.end())
    limits.push_back(sentence("Data is missing: " + one_line(gap->text, most_unseen_bytes)));
  std::set<std::string> unseen;
  for (const Note& note : notes) {
    // Notes that begin alike differ only in the names that they list.
    const std::string kind = note.text.substr(0, note.text.find(':'));
    if (note.kind == Note::Kind::gap || !unseen.insert(kind).second) continue;
    if (unseen.size() <= most_unseen_named)
      limits.push_back(sentence("Not seen: " + one_line(note.text, most_unseen_bytes)));
  }
  if (unseen.size() > most_unseen_named)
    limits.push_back(
        fmt::format("trial-analyze ls names {} more.", unseen.size() - most_unseen_named));
  return coverage;
}

}  // namespace tensortap
