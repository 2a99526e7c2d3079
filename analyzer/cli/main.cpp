#include <CLI/CLI.hpp>

#include <cstdio>

#include <tensortap/trial_errors.hpp>

#include "commands.hpp"
#include "terminal.hpp"

namespace tensortap::cli {
namespace {

/// Declares every command and option, and runs the command that was given.
class CommandLine {
 public:
  CommandLine() {
    app_.footer("Exit codes: 0 nothing wrong, 1 a finding or damage, 2 could not do the job.");
    app_.require_subcommand(0, 1);
    add_diagnosis();
    add_list_and_show();
    add_assert();
    add_diff();
    add_report_and_export();
    add_formats(add_trial_command("verify", "Check every checksum", verify));
    add_formats(add_command("rules", "List the rules and their parameters", list_rules));
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    }
    if (app_.get_subcommands().empty()) {
      if (app_.count("DIR") == 0)
        throw Error("no trial directory was given; see trial-analyze --help");
      return diagnose(options_);
    }
    const auto misplaced = [](const CLI::Option* option) {
      return option->count() > 0 && option->get_name() != "--format";
    };
    if (std::ranges::any_of(app_.get_options(), misplaced))
      throw Error("the command comes first, as in: trial-analyze ls DIR");
    return commands_.at(app_.get_subcommands()[0])(options_);
  }

 private:
  using Command = int (*)(const Options&);

  CLI::App* add_command(const std::string& name, const std::string& help, Command command) {
    CLI::App* app = app_.add_subcommand(name, help);
    commands_[app] = command;
    return app;
  }

  CLI::App* add_trial_command(const std::string& name, const std::string& help, Command command) {
    CLI::App* app = add_command(name, help, command);
    app->add_option("DIR", options_.directory, "A trial directory")->required();
    return app;
  }

  void add_formats(CLI::App* app, const std::vector<std::string>& formats = {"text", "json"}) {
    app->add_option("--format", options_.format, "The form of the output")
        ->check(CLI::IsMember(formats));
  }

  void add_mode_and_worker(CLI::App* app, const std::string& worker_help) {
    app->add_option("--mode", options_.mode,
                    "Only steps of train, eval or predict, numbered within it");
    app->add_option("--worker", options_.worker, worker_help);
  }

  void add_step_choice(CLI::App* app) {
    add_mode_and_worker(app, "Only this worker");
    app->add_option("--steps", options_.steps, "Only the steps from A up to but without B")
        ->type_name("A:B");
  }

  void add_tensor_choice(CLI::App* app) {
    app->add_option("--collection", options_.collection, "Only this collection's tensors");
    app->add_option("--regex", options_.patterns, "Only names that match")->allow_extra_args(false);
  }

  void add_statistics(CLI::App* app, const std::string& help) {
    app->add_option("--stat", options_.statistics, help)->delimiter(',')->allow_extra_args(false);
  }

  void add_diagnosis() {
    app_.add_option("DIR", options_.directory, "A trial directory, to run the rules on");
    app_.add_option("--rule", options_.rules, "Run this rule and not all; may be repeated")
        ->type_name("NAME[:param=value,...]")
        ->allow_extra_args(false);
    app_.add_option("--rules", options_.rules_file, "Read rules and parameters from a JSON file")
        ->type_name("FILE");
    CLI::Option* follow =
        app_.add_flag("--follow", options_.follow, "Report as the run goes, until it ends or dies");
    app_.add_flag("--stop", options_.stop, "Ask the run to stop at the first error")->needs(follow);
    add_formats(&app_, {"text", "json", "junit"});
  }

  void add_list_and_show() {
    CLI::App* ls = add_trial_command("ls", "List what was saved", list);
    CLI::App* one = add_trial_command("show", "Print one tensor's statistics over time", show);
    for (CLI::App* app : {ls, one}) {
      add_formats(app);
      add_mode_and_worker(app, "This worker, and not the first");
    }
    add_tensor_choice(ls);
    one->add_option("TENSOR", options_.tensor,
                    "A tensor's name, or gradient_norm or weight_norm for the whole model");
    add_statistics(one, "The statistics to print; the first is drawn");
    one->add_flag("--all", options_.all_steps, "Print every step, and not a sample of them");
  }

  void add_assert() {
    CLI::App* app = add_trial_command("assert", "Check assertions, for CI", check_assertions);
    app->add_option("EXPR", options_.assertions,
                    "Such as 'gradients:l2 < 100' or 'last(losses:mean) < 0.3'");
    app->add_option("--file", options_.assertion_files, "Read one assertion a line from this file")
        ->allow_extra_args(false);
    add_step_choice(app);
    add_formats(app, {"text", "json", "junit"});
  }

  void add_diff() {
    CLI::App* app = add_trial_command("diff", "Find where two runs part", compare);
    app->add_option("OTHER", options_.other_directory, "The trial to compare it with")->required();
    app->add_option("--rtol", options_.rtol, "Allow this share of each of OTHER's elements");
    app->add_option("--atol", options_.atol, "Allow this much besides; with neither, compare bits");
    app->add_flag("--common", options_.common, "Pass over what only one trial has");
    add_step_choice(app);
    add_tensor_choice(app);
    add_formats(app);
  }

  void add_report_and_export() {
    add_trial_command("report", "Write one HTML page with the diagnosis and charts", report)
        ->add_option("-o,--output", options_.output, "The page's file")
        ->required();
    CLI::App* app =
        add_trial_command("export", "Write statistics as CSV, or elements as .npy", export_trial);
    app->add_option("-o,--output", options_.output,
                    "A new file for CSV, or a new directory for .npy; CSV is otherwise printed");
    add_statistics(app, "The columns of CSV");
    add_step_choice(app);
    add_tensor_choice(app);
    add_formats(app, {"csv", "npy"});
  }

  CLI::App app_{"Says what went wrong first in a training run that tensortap recorded.",
                "trial-analyze"};
  Options options_;
  std::map<const CLI::App*, Command> commands_;
};

}  // namespace

Scope Options::scope() const {
  return {parse_mode(mode),
          parse_step_range(steps),
          worker,
          collection ? std::vector{*collection} : std::vector<std::string>(),
          std::vector<Pattern>(patterns.begin(), patterns.end()),
          [bar = std::make_shared<ProgressBar>()](double done) { bar->show(done); }};
}

}  // namespace tensortap::cli

int main(int argc, char** argv) {
  using namespace tensortap;
  try {
    const int code = cli::CommandLine().run(argc, argv);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    return code;
  } catch (const DamagedTrial& error) {
    warn(error.what());
    return cli::something_wrong;
  } catch (const std::exception& error) {
    warn(error.what());
    return cli::could_not_do_it;
  }
}
