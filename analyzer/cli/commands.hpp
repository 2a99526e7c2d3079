// The commands of trial-analyze. Each prints to standard output and returns the exit code.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tensortap/scope.hpp>

namespace tensortap::cli {

inline constexpr int nothing_wrong = 0;
inline constexpr int something_wrong = 1;
inline constexpr int could_not_do_it = 2;

/// Every command's arguments.
struct Options {
  std::string directory;
  std::string format = "text";
  std::vector<std::string> rules;
  std::string rules_file;
  bool follow = false;
  bool stop = false;
  std::string tensor;
  std::string mode = "global";
  std::string worker;
  std::optional<std::string> collection;
  std::vector<std::string> patterns;
  std::vector<std::string> statistics;
  bool all_steps = false;
  std::string steps = ":";
  std::vector<std::string> assertions;
  std::vector<std::string> assertion_files;
  std::string other_directory;
  std::optional<double> rtol;
  std::optional<double> atol;
  bool common = false;
  std::string output;

  bool json() const { return format == "json"; }
  /// The part of the trial that the options choose. Work on it shows a progress bar, until the
  /// scope is destroyed.
  Scope scope() const;
};

int diagnose(const Options& options);
int list(const Options& options);
int show(const Options& options);
int list_rules(const Options& options);
int check_assertions(const Options& options);
int compare(const Options& options);
int report(const Options& options);
int export_trial(const Options& options);
int verify(const Options& options);

}  // namespace tensortap::cli
