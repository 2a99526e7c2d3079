#include "pipeline/program_end.hpp"

#include <cxxabi.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <memory>

namespace tensortap::program_end {
namespace {

constexpr int longest_wait_ms = 30'000;
/// A signal may have interrupted code that holds a lock which writing needs, such as malloc's. So
/// its handler returns after this long, and the last Delay ends the program.
constexpr int wait_in_handler_ms = 500;

std::atomic<bool> begun = false;
std::atomic<int> ending_signal = 0;
std::atomic<const Fact*> uncaught = nullptr;
/// How many Delays there are.
std::atomic<int> awaited = 0;

/// Safe in a signal handler.
void wait_for_delays(int milliseconds) {
  begun = true;
  for (; awaited > 0 && milliseconds > 0; milliseconds -= 2) poll(nullptr, 0, 2);
}

void end_by_signal() {
  if (ending_signal != 0) kill(getpid(), ending_signal);
}

void wait() {
  wait_for_delays(longest_wait_ms);
  end_by_signal();
}

void on_signal(int number) {
  struct sigaction current{};
  sigaction(number, nullptr, &current);
  if (current.sa_handler != on_signal) return;  // A later handler is passing the signal on.
  std::signal(number, SIG_DFL);                 // A second signal ends the program at once.
  const int saved_errno = errno;
  ending_signal = number;
  wait_for_delays(wait_in_handler_ms);
  if (awaited == 0) end_by_signal();
  errno = saved_errno;
}

void on_terminate() {
  static const Fact fact = describe(std::current_exception());
  uncaught = &fact;
  wait();
}

std::string type_of_current_exception() {
  const char* name = abi::__cxa_current_exception_type()->name();
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

}  // namespace

Delay::Delay() {
  ++awaited;
  static const std::terminate_handler earlier = [] {
    std::atexit(wait);
    pthread_atfork(nullptr, nullptr, [] {
      awaited = ending_signal = 0;
      begun = false;
    });
    return std::set_terminate([] {
      on_terminate();
      earlier();
    });
  }();
  if (getpid() == 1) return;  // A container's first process does not die of these signals.
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction current{};
    sigaction(number, nullptr, &current);
    if (current.sa_handler == SIG_DFL) std::signal(number, on_signal);
  }
}

std::optional<Fact> cause() {
  if (!begun) return std::nullopt;
  if (const Fact* exception = uncaught) return *exception;
  const int number = ending_signal;
  const char* by = number == 0 ? "exit" : number == SIGINT ? "ctrl_c" : "sigterm";
  return Fact{fact_kind::program_ended, {}, {{"by", by}}};
}

Delay::~Delay() {
  if (--awaited == 0) end_by_signal();
}

void wait_if_signalled() {
  if (ending_signal.load(std::memory_order_relaxed) != 0) wait();
}

Fact describe(const std::exception_ptr& exception) {
  Fact fact{fact_kind::exception};
  try {
    if (exception) std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    const std::string_view message = error.what();  // LibTorch's go on with a backtrace.
    fact.values = {{"type", type_of_current_exception()},
                   {"message", std::string(message.substr(0, message.find('\n')))}};
  } catch (...) {
    fact.values = {{"type", type_of_current_exception()}};
  }
  return fact;
}

}  // namespace tensortap::program_end
