#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <variant>

#include "chunk.hpp"
#include "pending_step.hpp"

namespace tensortap {

/// Carries data from the training thread to a Writer, in order. Some threads compress and one
/// writes. When `max_bytes` are on their way, the caller waits. One thread may call it at a time.
/// What was sent is written even if the program ends by `exit`, an uncaught exception or Ctrl-C.
class Pipeline {
 public:
  Pipeline(std::unique_ptr<Writer> writer, size_t max_bytes);
  /// Finishes what was sent.
  ~Pipeline();
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Copies one chunk of `tensor` into staging. Chunks that are staged and not yet sent count
  /// against the limit, but pass it if nothing else is left to wait for.
  Chunk stage(std::shared_ptr<ValueHeader> header, const TensorView& tensor, int64_t index,
              const Number& scale);

  using Task = std::function<void(Writer&)>;
  void send(Chunk chunk);
  void send(PendingStep step);
  void send(Task task);
  /// Runs `task` on the writing thread after all that was sent, and waits for it.
  void run(const Task& task);

 private:
  using Item = std::variant<Chunk, PendingStep, Task>;

  void wait_for_room(std::unique_lock<std::mutex>& lock, size_t bytes);
  /// Wakes the compressing threads, if there are chunks that they have not been told of.
  void announce_chunks();
  bool front_is_ready();
  void write_front(std::unique_lock<std::mutex>& lock);
  /// Once all is written that had been sent when the program began to end, flushes and says so.
  void answer_ending(std::unique_lock<std::mutex>& lock);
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
  /// For `answer_ending`: how many of those items are left, and whether it is done.
  std::optional<size_t> last_items_;
  bool answered_ = false;

  std::vector<std::thread> compressors_;
  std::thread writing_thread_;
};

/// Staged chunks that may yet be dropped. A GPU may still be writing to them then, so they go
/// through the pipeline to be freed.
struct HeldChunks {
  explicit HeldChunks(Pipeline& owner) : pipeline(owner) {}
  ~HeldChunks();
  HeldChunks(const HeldChunks&) = delete;
  HeldChunks& operator=(const HeldChunks&) = delete;

  Pipeline& pipeline;
  std::vector<Chunk> chunks;
};

}  // namespace tensortap
