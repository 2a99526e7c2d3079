#include <tensortap/stop_request.hpp>

#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>

#include <tensortap/trial.hpp>

#include "format/file_names.hpp"
#include "store/file.hpp"

namespace tensortap {

void StopRequest::write(const std::filesystem::path& directory) const {
  const std::filesystem::path path = file_names::stop_request(expand_user(directory));
  const std::string line = fmt::format("{} {} {}\n", step, time, reason);
  std::filesystem::remove(file_names::unfinished(path));
  const File file(file_names::unfinished(path), O_WRONLY | O_CREAT | O_EXCL);
  file.write(0, std::as_bytes(std::span(line)));
  file.sync();
  rename_and_sync(file_names::unfinished(path), path);
}

std::optional<StopRequest> StopRequest::read(const std::filesystem::path& directory) {
  const std::filesystem::path path = file_names::stop_request(expand_user(directory));
  if (!is_plain_file(path)) return std::nullopt;
  std::ifstream file(path);
  StopRequest request;
  if (!std::getline(file >> request.step >> request.time >> std::ws, request.reason))
    return std::nullopt;
  return request;
}

}  // namespace tensortap
