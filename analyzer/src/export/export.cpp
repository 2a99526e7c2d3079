#include <tensortap/export.hpp>

#include "files/draft.hpp"
#include "formats.hpp"

namespace tensortap {
namespace {

using Format = ExportOptions::Format;

void warn_of(const std::string& obstacle) {
  if (!obstacle.empty()) warn("the export may be incomplete: " + obstacle);
}

}  // namespace

ExportOptions ExportOptions::of(std::string_view format, const std::vector<std::string>& statistics,
                                Scope scope) {
  constexpr std::array<std::string_view, 2> formats{"csv", "npy"};
  ExportOptions options{parse_enum<Format>("format", format, formats), {}, std::move(scope)};
  std::ranges::transform(statistics, std::back_inserter(options.statistics), parse_quantity);
  if (options.format == Format::npy && !statistics.empty())
    throw ConfigError(".npy files hold elements; choose statistics only for CSV");
  return options;
}

void export_data(const Trial& trial, const std::filesystem::path& destination,
                 const ExportOptions& options) {
  const bool npy = options.format == Format::npy;
  const Draft draft(destination, npy ? Draft::Replaces::an_empty_folder : Draft::Replaces::nothing);
  if (npy) {
    warn_of(write_npy_files(trial, draft.path(), options.scope));
  } else {
    write_file(draft.path(), [&](std::ostream& out) { export_data(trial, out, options); });
  }
  draft.publish();
}

void export_data(const Trial& trial, std::ostream& out, const ExportOptions& options) {
  if (options.format == Format::npy)
    throw ConfigError(".npy files cannot be printed; name a directory for them as the output");
  warn_of(write_csv(trial, out, options));
}

}  // namespace tensortap
