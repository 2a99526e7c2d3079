// No destructor of a hook on the stack runs when a program ends by `exit`, an uncaught exception,
// Ctrl-C or SIGTERM. So each of those waits here until every hook's StepSaver is done. Nothing
// here takes a lock, since the thread that is ending the program may hold any.
#pragma once

#include <optional>

#include <tensortap/fact.hpp>

namespace tensortap::program_end {

/// While this lives, the program's end waits. It handles SIGINT and SIGTERM, unless the program
/// does so itself.
struct Delay {
  Delay();
  ~Delay();
  Delay(const Delay&) = delete;
  Delay& operator=(const Delay&) = delete;
};

/// If the program is waiting to end, the fact that says why.
std::optional<Fact> cause();
/// If a signal is ending the program, waits for that, so that training goes no further.
void wait_if_signalled();

/// The fact for an exception, which may be null if its type and message cannot be had.
Fact describe(const std::exception_ptr& exception);

}  // namespace tensortap::program_end
