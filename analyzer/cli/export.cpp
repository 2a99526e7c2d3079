#include <tensortap/export.hpp>

#include <iostream>

#include "commands.hpp"

namespace tensortap::cli {

int export_trial(const Options& options) {
  const Trial trial(options.directory);
  const ExportOptions chosen = ExportOptions::of(options.format == "text" ? "csv" : options.format,
                                                 options.statistics, options.scope());
  if (options.output.empty()) {
    export_data(trial, std::cout, chosen);
  } else {
    export_data(trial, options.output, chosen);
  }
  return nothing_wrong;
}

}  // namespace tensortap::cli
