#include "pipeline.hpp"

#include <pthread.h>

#include <csignal>
#include <future>
#include <utility>

#include "ending.hpp"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

/// The writing thread looks for steps this often. Waking it for each would cost a system call.
constexpr std::chrono::milliseconds tick(100);

/// And this often while the next in line is waiting for a GPU.
constexpr std::chrono::milliseconds gpu_tick(2);

/// Waking a thread costs as much as copying 100 KB, so small chunks wait for more, or for the
/// step's end.
constexpr size_t bytes_worth_waking_for = size_t{4} << 20;

/// What a chunk takes besides its buffer: its header, and its place in the queues.
constexpr size_t chunk_overhead = 512;

/// Starts a thread that leaves signals to the program's own. A limit on file size then fails the
/// write, and does not end the process.
std::thread start_thread(const auto& work) {
  return std::thread([work] {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    work();
  });
}

}  // namespace

Pipeline::Pipeline(std::unique_ptr<Writer> writer, size_t max_bytes)
    : writer_(std::move(writer)),
      max_bytes_(max_bytes),
      pool_(max_bytes, false),
      pinned_pool_(max_bytes, true),
      writing_thread_(start_thread([this] { write_loop(); })) {
  ending::join();
}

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

void Pipeline::run(const Task& task) {
  const auto packaged = std::make_shared<std::packaged_task<void(Writer&)>>(task);
  std::future<void> done = packaged->get_future();
  send([packaged](Writer& writer) { (*packaged)(writer); });
  writable_.notify_one();
  done.get();
}

bool Pipeline::front_is_ready() {
  if (queue_.empty()) return false;
  if (auto* step = std::get_if<PendingStep>(&queue_.front())) return step->ready();
  const Chunk* chunk = std::get_if<Chunk>(&queue_.front());
  return chunk == nullptr || chunk->encoded;
}

void Pipeline::write_front(std::unique_lock<std::mutex>& lock) {
  size_t released = 0;
  {
    Item item =
        std::move(queue_.front());  // Its place stays, to show that there is work under way.
    lock.unlock();
    if (auto* step = std::get_if<PendingStep>(&item)) {
      released = step->bytes();
      step->write(*writer_);
    } else if (const auto* chunk = std::get_if<Chunk>(&item)) {
      released = chunk_overhead;
      chunk->write(*writer_);
    } else {
      std::get<Task>(item)(*writer_);
    }
  }
  lock.lock();
  batch_bytes_ -= released;
  queue_.pop_front();
  if (last_items_ && *last_items_ > 0) --*last_items_;
  written_.notify_one();
}

void Pipeline::answer_ending(std::unique_lock<std::mutex>& lock) {
  if (!last_items_) last_items_ = queue_.size();
  if (*last_items_ > 0) return;
  lock.unlock();
  answered_ = writer_->flush();
  if (answered_) ending::answer();
  lock.lock();
}

void Pipeline::write_loop() {
  std::unique_lock lock(mutex_);
  Clock::time_point next_flush = Clock::now() + tick;
  while (!stopping_ || !queue_.empty()) {
    const bool ready = front_is_ready();
    if (ready) write_front(lock);
    if (ending::has_begun() && !answered_) answer_ending(lock);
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
  if (!answered_) ending::answer();
}

void Pipeline::compress_loop() {
  std::unique_lock lock(mutex_);
  while (true) {
    compressible_.wait(lock, [&] { return stopping_ || !uncompressed_.empty(); });
    if (uncompressed_.empty()) return;
    Chunk* chunk = uncompressed_.front();
    uncompressed_.pop_front();
    lock.unlock();
    const Chunk::Encoded encoded = chunk->encode();
    lock.lock();
    chunk->encoded = encoded;
    if (encoded.chunk.frame.size() >= bytes_worth_waking_for / 64 || uncompressed_.empty())
      writable_.notify_one();
  }
}

HeldChunks::~HeldChunks() {
  if (chunks.empty() || !chunks.back().fence) return;
  try {
    pipeline.send(
        [dropped = std::make_shared<std::vector<Chunk>>(std::move(chunks))](Writer& /*unused*/) {
          while (!dropped->back().fence->done()) std::this_thread::sleep_for(gpu_tick);
        });
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

}  // namespace tensortap
