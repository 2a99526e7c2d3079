#include "draft.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>

#include <tensortap/trial.hpp>

namespace tensortap {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(fmt::format("cannot write {}: {}", path.string(), cause));
}

}  // namespace

Draft::Draft(const std::filesystem::path& destination, Replaces replaces)
    : destination_(weakly_canonical(absolute(expand_user(destination)))), replaces_(replaces) {
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  check_destination();
  std::error_code ignored;  // mkdtemp then fails, and tells why.
  create_directories(destination_.parent_path(), ignored);
  std::string name = destination_.parent_path() / ".tensortap-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_to_write(destination_);
  folder_ = name;
}

Draft::~Draft() {
  std::error_code ignored;
  remove_all(folder_, ignored);
}

void Draft::check_destination() const {
  if (!exists(symlink_status(destination_))) return;
  if (replaces_ == Replaces::a_file && is_regular_file(destination_)) return;
  if (replaces_ == Replaces::an_empty_folder && is_directory(destination_) &&
      is_empty(destination_))
    return;
  throw Error(fmt::format("{} already exists{}; choose another name", destination_.string(),
                          is_directory(destination_) ? ", as a directory" : ""));
}

void Draft::publish() const {
  check_destination();
  std::filesystem::rename(path(), destination_);
}

void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& fill) {
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  try {
    file.open(path, std::ios::binary);
    fill(file);
    file.close();
  } catch (const std::ios::failure&) {
    fail_to_write(path);
  }
}

}  // namespace tensortap
