#include <tensortap/report.hpp>

#include "commands.hpp"
#include "terminal.hpp"

namespace tensortap::cli {

int report(const Options& options) {
  const Trial trial(options.directory);
  ProgressBar bar;
  write_report(trial, analyze(trial), options.output, [&](double done) { bar.show(done); });
  return nothing_wrong;
}

}  // namespace tensortap::cli
