#include <tensortap/report.hpp>

#include "commands.hpp"
#include "terminal.hpp"

namespace tensortap::cli {

int report(const Options& options) {
  const Trial trial(options.directory);
  ProgressBar bar;
  const Analysis analysis = analyze(trial, {}, [&](double done) { bar.show(done / 2); });
  write_report(trial, analysis, options.output, [&](double done) { bar.show((1 + done) / 2); });
  return nothing_wrong;
}

}  // namespace tensortap::cli
