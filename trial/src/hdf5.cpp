#include "hdf5.hpp"

#include <pthread.h>

#include <new>
#include <string>

#include <tensortap/error.hpp>

namespace tensortap::hdf5 {
namespace {

std::recursive_mutex& library_mutex() {
  // Taking it around fork() keeps a child from inheriting the library halfway through a call.
  // The child is not the owner that locked it, so it starts over with a new one.
  static std::recursive_mutex* const mutex = [] {
    pthread_atfork([] { library_mutex().lock(); }, [] { library_mutex().unlock(); },
                   [] { new (&library_mutex()) std::recursive_mutex; });
    return new std::recursive_mutex;
  }();
  return *mutex;
}

}  // namespace

Session::Session() : lock_(library_mutex()) {
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Session::~Session() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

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
