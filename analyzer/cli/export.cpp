#include <tensortap/export.hpp>

#include <unistd.h>

#include <iostream>

#include "commands.hpp"

namespace tensortap::cli {

int export_trial(const Options& options) {
  const Trial trial(options.directory);
  ExportOptions chosen = ExportOptions::of(options.format == "text" ? "csv" : options.format,
                                           options.statistics, options.scope());
  if (options.output.empty()) {
    chosen.for_terminal = isatty(STDOUT_FILENO) != 0;
    if (chosen.for_terminal)
      chosen.scope.progress = Scope().progress;  // A bar would cut into rows.
    export_data(trial, std::cout, chosen);
  } else {
    export_data(trial, options.output, chosen);
  }
  return nothing_wrong;
}

}  // namespace tensortap::cli
