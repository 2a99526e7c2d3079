#pragma once

#include <tensortap/error.hpp>

namespace tensortap {

/// A file of the trial is missing or fails a check. The message names it.
struct DamagedTrial : Error {
  using Error::Error;
};

/// The trial was written by a later tensortap, in a format that this one does not know.
struct UnsupportedFormat : Error {
  using Error::Error;
};

/// The trial has no tensor of this name.
struct TensorUnavailable : Error {
  using Error::Error;
};

/// The step was saved, but without this tensor, or without the part of it that was asked for.
struct TensorUnavailableForStep : Error {
  using Error::Error;
};

/// Nothing was saved at this step, and nothing will be.
struct StepUnavailable : Error {
  using Error::Error;
};

/// The run is still going and has not reached this step.
struct StepNotYetAvailable : Error {
  using Error::Error;
};

/// The trial has no worker of this name.
struct InvalidWorker : Error {
  using Error::Error;
};

}  // namespace tensortap
