#pragma once

#include <exception>

#include "store/file.hpp"
#include "store/hdf5.hpp"

namespace tensortap::hdf5 {

/// A new file that HDF5 writes through, and that tells it of no failure. A file that HDF5 could not
/// write is one that it cannot close, and it then crashes when the process exits.
class Sink {
 public:
  explicit Sink(const std::filesystem::path& path);

  /// Has the file that is created with the settings `access` write here. This must outlive it.
  void attach(hid_t access);
  /// Throws the first failure, if there has been one.
  void check() const;

  const File& file() const { return file_; }
  /// The bytes that HDF5 has claimed.
  size_t size() const { return claimed_; }

 private:
  friend struct Driver;

  File file_;
  size_t claimed_ = 0;
  size_t written_ = 0;
  std::exception_ptr failure_;
};

}  // namespace tensortap::hdf5
