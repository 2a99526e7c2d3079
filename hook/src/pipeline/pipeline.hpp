#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <variant>

#include "pipeline/chunk.hpp"
#include "pipeline/pending_step.hpp"

namespace tensortap {

/// Starts a thread that leaves signals to the program's own threads. A limit on file size then
/// fails the write, and does not end the process.
std::thread start_thread(std::function<void()> work);

/// Carries data from the training thread to a Writer, in order. Some threads compress and one
/// writes. When `max_bytes` are on their way, the caller waits.
///
/// One thread at a time may send chunks and steps. Any thread may send or run a task.
class Pipeline {
 public:
  using Clock = std::chrono::steady_clock;
  using Task = std::function<void(Writer&)>;

  Pipeline(std::unique_ptr<Writer> writer, size_t max_bytes);
  /// Finishes what was sent.
  ~Pipeline();
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Copies one chunk of `tensor` into staging. Chunks that are staged and not yet sent count
  /// against the limit, but pass it if nothing else is left to wait for.
  Chunk stage(std::shared_ptr<ValueHeader> header, const TensorView& tensor, int64_t index,
              const Number& scale);
  void send(Chunk chunk);
  void send(PendingStep step);
  void send(Task task);
  /// Frees chunks that will not be written, once their GPU has stopped filling them.
  void discard(std::vector<Chunk> chunks);

  /// Runs `task` on the writing thread after all that was sent, and waits for it. Meanwhile it
  /// calls `waiting` now and then. If that throws, the task still runs, so it must own what it
  /// uses.
  void run(Task task, const std::function<void()>& waiting = {});

  /// How long the next item in line has been waiting for a GPU.
  Clock::duration time_waiting_for_device();
  /// Lets senders pass `max_bytes`, so that closing cannot block.
  void lift_limit();
  /// Turns all that still waits for a GPU into a gap. Pinned memory is no longer freed.
  void give_up_on_device();
  bool gave_up() const { return gave_up_; }

 private:
  using Item = std::variant<Chunk, PendingStep, Task, std::vector<Chunk>>;

  void wait_for_room(std::unique_lock<std::mutex>& lock, size_t bytes);
  /// Wakes the compressing threads, if there are chunks that they have not been told of.
  void announce_chunks();
  bool front_waits_for_device();
  bool front_is_ready();
  void write(Item& item);
  void write_front(std::unique_lock<std::mutex>& lock);
  void write_loop();
  void compress_loop();

  std::unique_ptr<Writer> writer_;
  size_t max_bytes_;
  BufferPool pool_;
  BufferPool pinned_pool_;

  std::mutex mutex_;
  std::condition_variable writable_;
  std::condition_variable compressible_;
  std::condition_variable written_;
  /// A deque leaves its elements in place, so chunks are compressed without the lock.
  std::deque<Item> queue_;
  std::deque<Chunk*> uncompressed_;
  size_t unannounced_bytes_ = 0;
  size_t batch_bytes_ = 0;
  bool stopping_ = false;
  std::optional<Clock::time_point> waiting_for_device_since_;
  std::atomic<bool> gave_up_ = false;

  std::vector<std::thread> compressors_;
  std::thread writing_thread_;
};

/// Staged chunks that may yet be dropped.
class HeldChunks {
 public:
  explicit HeldChunks(Pipeline& pipeline) : pipeline_(pipeline) {}
  ~HeldChunks();
  HeldChunks(const HeldChunks&) = delete;
  HeldChunks& operator=(const HeldChunks&) = delete;

  void add(Chunk chunk) { chunks_.push_back(std::move(chunk)); }
  /// Makes them a later step's. They all share one header.
  void move_to_step(int64_t global_step) { chunks_.at(0).header->global_step = global_step; }
  void send();

 private:
  Pipeline& pipeline_;
  std::vector<Chunk> chunks_;
};

/// Keeps `object` until the process ends, because its destructor would wait for a stuck GPU or for
/// threads that a forked child does not have.
void never_destroy(std::shared_ptr<const void> object);

}  // namespace tensortap
