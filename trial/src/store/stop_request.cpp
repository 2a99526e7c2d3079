#include <tensortap/stop_request.hpp>

#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>

#include "format/file_names.hpp"
#include "store/file.hpp"

namespace tensortap {

void StopRequest::write(const std::filesystem::path& directory) const {
  const std::filesystem::path path = layout::stop_request(directory);
  const std::string line = fmt::format("{} {} {}\n", step, time, reason);
  std::filesystem::remove(layout::unfinished(path));
  const File file(layout::unfinished(path), O_WRONLY | O_CREAT | O_EXCL);
  file.write(0, std::as_bytes(std::span(line)));
  file.sync();
  rename_and_sync(layout::unfinished(path), path);
}

std::optional<StopRequest> StopRequest::read(const std::filesystem::path& directory) {
  const std::filesystem::path path = layout::stop_request(directory);
  std::error_code absent;
  if (!is_regular_file(symlink_status(path, absent))) return std::nullopt;
  std::ifstream file(path);
  StopRequest request;
  if (!std::getline(file >> request.step >> request.time >> std::ws, request.reason))
    return std::nullopt;
  return request;
}

}  // namespace tensortap
