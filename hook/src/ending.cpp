#include "ending.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <thread>

namespace tensortap::ending {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> begun = false;
std::atomic<bool> by_ctrl_c = false;
/// The pipelines that have yet to answer.
std::atomic<int> awaited = 0;

void wait() {
  begun = true;
  const Clock::time_point limit = Clock::now() + std::chrono::seconds(30);
  while (awaited > 0 && Clock::now() < limit)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  if (by_ctrl_c) kill(getpid(), SIGINT);
}

/// Returns, so that the thread lets go of its locks. A second Ctrl-C ends the program at once.
void on_ctrl_c(int /*signal*/) {
  struct sigaction current{};
  sigaction(SIGINT, nullptr, &current);
  if (current.sa_handler != on_ctrl_c) return;  // A later handler is passing the signal on.
  std::signal(SIGINT, SIG_DFL);
  by_ctrl_c = begun = true;
  if (awaited == 0) kill(getpid(), SIGINT);
}

}  // namespace

bool has_begun() { return begun; }

void answer() {
  if (--awaited == 0 && by_ctrl_c) kill(getpid(), SIGINT);
}

void join() {
  ++awaited;
  static const std::terminate_handler terminate = [] {
    std::atexit(wait);
    pthread_atfork(nullptr, nullptr, [] {
      awaited = 0;
      begun = by_ctrl_c = false;
    });
    return std::set_terminate([] {
      wait();
      terminate();
    });
  }();
  // A program that handles Ctrl-C, as Python does, is left to it.
  struct sigaction current{};
  sigaction(SIGINT, nullptr, &current);
  if (current.sa_handler == SIG_DFL) std::signal(SIGINT, on_ctrl_c);
}

}  // namespace tensortap::ending
