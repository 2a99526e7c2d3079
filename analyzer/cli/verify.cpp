#include <tensortap/verify.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace tensortap::cli {

int verify(const Options& options) {
  const Verification result = verify_trial(options.directory);
  if (options.json()) {
    Json json{{"path", options.directory}, {"files", result.files}, {"damage", Json::array()}};
    for (const auto& [file, message] : result.damage)
      json["damage"].push_back({{"file", file.string()}, {"message", message}});
    print_json(json);
  } else {
    for (const auto& [file, message] : result.damage) print_line(message);
    print_line(result.damage.empty()
                   ? fmt::format("{}: all {} files are intact", options.directory, result.files)
                   : fmt::format("{}: damage in {} of {} files; the others can still be read",
                                 options.directory, result.damage.size(), result.files));
  }
  return result.damage.empty() ? nothing_wrong : something_wrong;
}

}  // namespace tensortap::cli
