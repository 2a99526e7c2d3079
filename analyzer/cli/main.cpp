#include <CLI/CLI.hpp>

#include <cstdio>

#include <tensortap/trial_errors.hpp>

#include "commands.hpp"

namespace tensortap::cli {
namespace {

int run(int argc, char** argv) {
  Options options;
  CLI::App app("Says what went wrong first in a training run that tensortap recorded.",
               "trial-analyze");
  app.footer("Exit codes: 0 nothing wrong, 1 a finding or damage, 2 could not do the job.");
  app.require_subcommand(0, 1);
  app.add_option("DIR", options.directory, "A trial directory, to run the rules on");
  app.add_option("--rule", options.rules, "Run this rule and not all; may be repeated")
      ->type_name("NAME[:param=value,...]")
      ->allow_extra_args(false);
  app.add_option("--rules", options.rules_file, "Read rules and parameters from a JSON file")
      ->type_name("FILE");
  CLI::Option* follow =
      app.add_flag("--follow", options.follow, "Report as the run goes, until it ends or dies");
  app.add_flag("--stop", options.stop, "Ask the run to stop at the first error")->needs(follow);

  CLI::App* ls = app.add_subcommand("ls", "List what was saved");
  CLI::App* one = app.add_subcommand("show", "Print one tensor's statistics over time");
  CLI::App* rules = app.add_subcommand("rules", "List the rules and their parameters");
  CLI::App* check = app.add_subcommand("verify", "Check every checksum");
  check->add_option("DIR", options.directory, "A trial directory")->required();
  for (CLI::App* command : {&app, ls, one, rules, check}) {
    command->add_option("--format", options.format, "The form of the output")
        ->check(CLI::IsMember({"text", "json"}));
  }
  for (CLI::App* command : {ls, one}) {
    command->add_option("DIR", options.directory, "A trial directory")->required();
    command->add_option("--mode", options.mode,
                        "Only steps of train, eval or predict, numbered within it");
    command->add_option("--worker", options.worker, "This worker, and not the first");
  }
  ls->add_option("--collection", options.collection, "Only this collection's tensors");
  ls->add_option("--regex", options.patterns, "Only names that match")->allow_extra_args(false);
  one->add_option("TENSOR", options.tensor, "The tensor's name")->required();
  one->add_option("--stat", options.statistics, "The statistics to print; the first is drawn")
      ->delimiter(',')
      ->allow_extra_args(false);
  one->add_flag("--all", options.all_steps, "Print every step, and not a sample of them");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  }
  if (!app.get_subcommands().empty() && (app.count("DIR") > 0 || !options.rules.empty())) {
    throw Error("the command comes first, as in: trial-analyze ls DIR");
  }
  if (ls->parsed()) return list(options);
  if (one->parsed()) return show(options);
  if (check->parsed()) return verify(options);
  if (rules->parsed()) return list_rules(options);
  if (app.count("DIR") == 0) throw Error("no trial directory was given; see trial-analyze --help");
  return diagnose(options);
}

}  // namespace
}  // namespace tensortap::cli

int main(int argc, char** argv) {
  using namespace tensortap;
  try {
    const int code = cli::run(argc, argv);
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
