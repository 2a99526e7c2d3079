// A C++ program runs no destructor of a hook on its stack when it ends by `exit`, an uncaught
// exception or Ctrl-C. So those wait until every pipeline has written what it was sent. Nothing
// here takes a lock, since the thread that is ending the program may hold any.
#pragma once

namespace tensortap::ending {

/// Makes the program's end wait for one more `answer`.
void join();
/// Whether the program is waiting to end.
bool has_begun();
void answer();

}  // namespace tensortap::ending
