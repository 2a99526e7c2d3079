#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include <tensortap/tensor_view.hpp>

namespace tensortap::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Anything with the buffer protocol, or a DLPack object or capsule.
using DlArray = nb::ndarray<nb::ro>;

/// An array on a GPU, and the handle of the stream that produces it.
struct OnStream {
  DlArray array;
  uintptr_t stream;
};

using AnyArray = std::variant<OnStream, DlArray>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Lets other Python threads run, but not into the reader, which serves one at a time.
struct ReaderTurn {
  static inline std::recursive_mutex mutex;
  nb::gil_scoped_release release;
  std::scoped_lock<std::recursive_mutex> lock{mutex};
};
using InTurn = nb::call_guard<ReaderTurn>;

std::optional<DType> dtype_of(nb::dlpack::dtype type);

/// Valid while `array` lives. Throws Error for an element type or device that has no kernel.
TensorView view_of(const AnyArray& array);

/// A NumPy array that takes over the memory. Floats that NumPy lacks become float32.
nb::ndarray<nb::numpy> to_numpy(Array array);

void bind_config(nb::module_& module);
void bind_capture(nb::module_& module);
void bind_torch_feed(nb::module_& module);
void bind_reading(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_rules(nb::module_& module);
void bind_importer(nb::module_& module);

}  // namespace tensortap::python
