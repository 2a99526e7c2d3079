#include "pipeline/pipeline.hpp"

#include <pthread.h>

#include <csignal>
#include <future>
#include <utility>

namespace tensortap {
namespace {

/// The writing thread looks for steps this often. Waking it for each would cost a system call.
constexpr std::chrono::milliseconds tick(100);

/// And this often while the next in line is waiting for a GPU.
constexpr std::chrono::milliseconds gpu_tick(2);

/// Waking a thread costs as much as copying 100 KB, so small chunks wait for more, or for the
/// step's end.
constexpr size_t bytes_worth_waking_for = size_t{4} << 20;

/// What a chunk takes besides its buffer: its header, and its place in the queues.
constexpr size_t chunk_overhead = 512;

constexpr const char* stuck_device = "the GPU did not finish its work before the hook was closed";

}  // namespace

std::thread start_thread(std::function<void()> work) {
  return std::thread([work = std::move(work)] {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    work();
  });
}

void never_destroy(std::shared_ptr<const void> object) {
  // A list without a lock, which a forked child can add to. Leak checkers follow it.
  struct Kept {
    std::shared_ptr<const void> object;
    const Kept* next;
  };
  static std::atomic<const Kept*> last = nullptr;
  auto* kept = new Kept{std::move(object), nullptr};
  kept->next = last.exchange(kept);
}

Pipeline::Pipeline(std::unique_ptr<Writer> writer, size_t max_bytes)
    : writer_(std::move(writer)),
      max_bytes_(max_bytes),
      pool_(max_bytes, false),
      pinned_pool_(max_bytes, true),
      writing_thread_(start_thread([this] { write_loop(); })) {}

Pipeline::~Pipeline() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  writable_.notify_one();
  compressible_.notify_all();
  for (std::thread& thread : compressors_) thread.join();
  writing_thread_.join();
}

void Pipeline::wait_for_room(std::unique_lock<std::mutex>& lock, size_t bytes) {
  while (!queue_.empty() &&
         pool_.in_use() + pinned_pool_.in_use() + batch_bytes_ + bytes > max_bytes_) {
    writable_.notify_one();
    written_.wait(lock);
  }
}

Chunk Pipeline::stage(std::shared_ptr<ValueHeader> header, const TensorView& tensor, int64_t index,
                      const Number& scale) {
  const size_t size = Chunk::room(*header, scale);
  {
    std::unique_lock lock(mutex_);
    wait_for_room(lock, size);
  }
  Chunk chunk{std::move(header), index, scale, (tensor.on_gpu() ? pinned_pool_ : pool_).take(size)};
  chunk.fill(tensor);
  return chunk;
}

void Pipeline::send(Chunk chunk) {
  // Training keeps most of the cores, and a run that saves only statistics starts none of these.
  static const size_t wanted = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
  while (compressors_.size() < wanted)
    compressors_.push_back(start_thread([this] { compress_loop(); }));
  const std::scoped_lock lock(mutex_);
  batch_bytes_ += chunk_overhead;
  unannounced_bytes_ += BufferPool::bytes(chunk.buffer).size();
  uncompressed_.push_back(&std::get<Chunk>(queue_.emplace_back(std::move(chunk))));
  if (unannounced_bytes_ >= bytes_worth_waking_for) announce_chunks();
}

void Pipeline::announce_chunks() {
  if (std::exchange(unannounced_bytes_, 0) > 0) compressible_.notify_all();
}

void Pipeline::send(PendingStep step) {
  std::unique_lock lock(mutex_);
  wait_for_room(lock, step.bytes());
  batch_bytes_ += step.bytes();
  queue_.emplace_back(std::move(step));
  announce_chunks();
}

void Pipeline::send(Task task) {
  const std::scoped_lock lock(mutex_);
  queue_.emplace_back(std::move(task));
}

void Pipeline::discard(std::vector<Chunk> chunks) {
  const std::scoped_lock lock(mutex_);
  queue_.emplace_back(std::move(chunks));
}

void Pipeline::run(Task task, const std::function<void()>& waiting) {
  const auto packaged = std::make_shared<std::packaged_task<void(Writer&)>>(std::move(task));
  std::future<void> done = packaged->get_future();
  send([packaged](Writer& writer) { (*packaged)(writer); });
  writable_.notify_one();
  while (waiting && done.wait_for(tick / 4) != std::future_status::ready) waiting();
  done.get();
}

Pipeline::Clock::duration Pipeline::time_waiting_for_device() {
  const std::scoped_lock lock(mutex_);
  return waiting_for_device_since_ ? Clock::now() - *waiting_for_device_since_ : Clock::duration();
}

void Pipeline::lift_limit() {
  const std::scoped_lock lock(mutex_);
  max_bytes_ = std::numeric_limits<size_t>::max();
  written_.notify_all();
}

void Pipeline::give_up_on_device() {
  pinned_pool_.stop_freeing();
  gave_up_ = true;
}

bool Pipeline::front_waits_for_device() {
  Item& item = queue_.front();
  if (auto* step = std::get_if<PendingStep>(&item)) return !step->ready();
  if (const auto* chunks = std::get_if<std::vector<Chunk>>(&item)) return !chunks->back().filled();
  const Chunk* chunk = std::get_if<Chunk>(&item);
  return chunk != nullptr && !chunk->encoded && !chunk->filled();
}

bool Pipeline::front_is_ready() {
  if (queue_.empty()) return false;
  const bool waits = front_waits_for_device();
  if (!waits) waiting_for_device_since_.reset();
  if (waits && !waiting_for_device_since_) waiting_for_device_since_ = Clock::now();
  const Chunk* chunk = std::get_if<Chunk>(&queue_.front());
  return chunk != nullptr ? chunk->encoded.has_value() : !waits || gave_up_;
}

void Pipeline::write(Item& item) {
  if (auto* step = std::get_if<PendingStep>(&item)) {
    if (step->ready()) return step->write(*writer_);
    writer_->lose(step->batch.step, stuck_device);
  } else if (const auto* chunk = std::get_if<Chunk>(&item)) {
    chunk->write(*writer_);
  } else if (const auto* task = std::get_if<Task>(&item)) {
    (*task)(*writer_);
  }
}

void Pipeline::write_front(std::unique_lock<std::mutex>& lock) {
  size_t released = std::holds_alternative<Chunk>(queue_.front()) ? chunk_overhead : 0;
  {
    // Its place in the queue stays, to show that there is work under way.
    Item item = std::move(queue_.front());
    lock.unlock();
    if (const auto* step = std::get_if<PendingStep>(&item)) released = step->bytes();
    write(item);
    if (gave_up_) never_destroy(std::make_shared<Item>(std::move(item)));
  }
  lock.lock();
  batch_bytes_ -= released;
  queue_.pop_front();
  written_.notify_one();
}

void Pipeline::write_loop() {
  std::unique_lock lock(mutex_);
  Clock::time_point next_flush = Clock::now() + tick;
  while (!stopping_ || !queue_.empty()) {
    const bool ready = front_is_ready();
    if (ready) write_front(lock);
    // Steps that are waiting go in before the flush, unless they keep coming.
    const Clock::time_point now = Clock::now();
    if (now >= (front_is_ready() ? next_flush + tick : next_flush)) {
      lock.unlock();
      writer_->flush_if_due();
      lock.lock();
      next_flush = now + tick;
    } else if (!ready) {
      announce_chunks();
      writable_.wait_until(lock,
                           queue_.empty() ? next_flush : std::min(next_flush, now + gpu_tick));
    }
  }
}

void Pipeline::compress_loop() {
  std::unique_lock lock(mutex_);
  while (true) {
    compressible_.wait(lock, [&] { return stopping_ || !uncompressed_.empty(); });
    if (uncompressed_.empty()) return;
    Chunk* chunk = uncompressed_.front();
    uncompressed_.pop_front();
    lock.unlock();
    while (!chunk->filled() && !gave_up_) std::this_thread::sleep_for(gpu_tick / 10);
    const Chunk::Encoded encoded =
        chunk->filled() ? chunk->encode() : Chunk::Encoded{{}, chunk->header->dtype, stuck_device};
    lock.lock();
    chunk->encoded = encoded;
    if (encoded.chunk.frame.size() >= bytes_worth_waking_for / 64 || uncompressed_.empty())
      writable_.notify_one();
  }
}

HeldChunks::~HeldChunks() {
  if (chunks_.empty() || !chunks_.back().fence) return;
  try {
    pipeline_.discard(std::move(chunks_));
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

void HeldChunks::send() {
  for (Chunk& chunk : std::exchange(chunks_, {})) pipeline_.send(std::move(chunk));
}

}  // namespace tensortap
