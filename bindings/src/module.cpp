#include <tensortap/collection.hpp>
#include <tensortap/trial_errors.hpp>

#include "bindings.hpp"

NB_MODULE(_core, module) {
  using namespace tensortap;
  namespace nb = nanobind;
  // A hook that is closed at exit is still alive when nanobind looks for leaks.
  nb::set_leak_warnings(false);

  const nb::exception<Error> error(module, "Error");
  const nb::exception<ConfigError> config(module, "ConfigError",
                                          nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  const nb::exception<InvalidCollectionConfiguration> collection(
      module, "InvalidCollectionConfiguration", config);
  const nb::exception<DamagedTrial> damaged(module, "DamagedTrial", error);
  const nb::exception<UnsupportedFormat> format(module, "UnsupportedFormat", error);
  const nb::exception<TensorUnavailable> tensor(module, "TensorUnavailable", error);
  const nb::exception<TensorUnavailableForStep> at_step(module, "TensorUnavailableForStep", error);
  const nb::exception<StepUnavailable> step(module, "StepUnavailable", error);
  const nb::exception<StepNotYetAvailable> not_yet(module, "StepNotYetAvailable", error);
  const nb::exception<InvalidWorker> worker(module, "InvalidWorker", error);

  module.def("warn", &warn, nb::arg("text"));
  python::bind_config(module);
  python::bind_capture(module);
  python::bind_torch_feed(module);
  python::bind_reading(module);
  python::bind_commands(module);
  python::bind_rules(module);
  python::bind_importer(module);
}
