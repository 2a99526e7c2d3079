// The thin layer over HDF5's C interface that the input and output files share.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <utility>

#include <tensortap/dtype.hpp>

namespace tensortap::hdf5 {

/// The registered number of the zstd filter. We encode chunks ourselves and never load it.
inline constexpr H5Z_filter_t zstd_filter = 32015;
/// The filter mask of a chunk that is compressed but not shuffled.
inline constexpr uint32_t shuffle_skipped = 1;

/// Held around every use of the library, which is not thread-safe in every build. It silences the
/// library's error printing, and puts that setting back for whoever else is using it.
class Session {
 public:
  Session();
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

 private:
  std::unique_lock<std::mutex> lock_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Throws an Error with the library's innermost message.
[[noreturn]] void fail();

/// Passes on a call's result, or fails if it is negative.
template <typename Result>
Result check(Result result) {
  if (result < 0) fail();
  return result;
}

/// Owns an identifier of any kind.
class Id {
 public:
  Id() = default;
  /// Takes the result of a call that opens or creates something, and checks it.
  explicit Id(hid_t id) : id_(check(id)) {}
  Id(Id&& other) noexcept : id_(other.release()) {}
  Id& operator=(Id other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id();

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// The types that h5py reads as the matching NumPy ones.
Id element_type(DType dtype);
Id step_type();
Id record_type();
Id measurement_type();

}  // namespace tensortap::hdf5
