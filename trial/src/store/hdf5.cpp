#include "store/hdf5.hpp"

#include <pthread.h>

#include <string>

#include <tensortap/error.hpp>

namespace tensortap::hdf5 {
namespace {

std::mutex& library_mutex() {
  // Taking it around fork() keeps a child from inheriting the library halfway through a call.
  static std::mutex* const mutex = [] {
    const auto unlock = [] { library_mutex().unlock(); };
    pthread_atfork([] { library_mutex().lock(); }, unlock, unlock);
    return new std::mutex;
  }();
  return *mutex;
}

/// Sessions nest. A recursive mutex will not do, since a forked child could not unlock it.
thread_local bool in_session = false;

}  // namespace

Session::Session() {
  if (in_session) return;
  lock_ = std::unique_lock(library_mutex());
  in_session = true;
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Session::~Session() {
  if (!lock_) return;
  H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
  in_session = false;
}

void fail() {
  std::string message;
  const H5E_walk2_t keep_first = [](unsigned depth, const H5E_error2_t* error, void* out) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return herr_t{0};
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &message);
  throw Error("HDF5: " + message);
}

Id::~Id() {
  if (id_ == H5I_INVALID_HID) return;
  const Session session;
  H5Idec_ref(id_);
}

}  // namespace tensortap::hdf5
