#include <fmt/ranges.h>

#include <tensortap/verify.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {
namespace {

void print_text(const std::string& directory, const Verification& result) {
  for (const auto& [file, message] : result.damage) print_line(message);
  if (!result.damage.empty()) {
    print_line(fmt::format("{}: damage in {} of {} files; the others can still be read", directory,
                           result.damage.size(), result.files));
  } else {
    print_line(fmt::format("{}: all {} files {}are intact", directory, result.files,
                           result.missing_workers.empty() ? "" : "that are there "));
  }
  if (result.missing_workers.empty()) return;
  constexpr size_t most_named = 8;
  const std::span all(result.missing_workers);
  const auto named = all.first(std::min(all.size(), most_named));
  print_line(fmt::format(
      "{}: the latest job has no data from {}{}", directory, fmt::join(named, ", "),
      all.size() > most_named ? fmt::format(" and {} more", all.size() - most_named) : ""));
}

}  // namespace

int verify(const Options& options) {
  const Verification result = verify_trial(options.directory);
  if (options.json()) {
    Json json{{"path", options.directory},
              {"files", result.files},
              {"damage", Json::array()},
              {"missing_workers", result.missing_workers}};
    for (const auto& [file, message] : result.damage)
      json["damage"].push_back({{"file", file.string()}, {"message", message}});
    print_json(json);
  } else {
    print_text(options.directory, result);
  }
  return result.damage.empty() && result.missing_workers.empty() ? nothing_wrong : something_wrong;
}

}  // namespace tensortap::cli
