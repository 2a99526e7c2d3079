#include "pipeline.hpp"

#include <bit>
#include <future>

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

/// The writing thread looks for steps this often. Waking it for each would cost a system call.
constexpr std::chrono::milliseconds tick(100);

size_t chunk_bytes(const ValueHeader& header) {
  return header.grid.chunk_elements() * size_of(header.dtype);
}

size_t bytes_of(const StepBatch& batch) {
  return sizeof(batch) + batch.records.capacity() * sizeof(Record) +
         batch.shapes.capacity() * sizeof(int64_t);
}

/// A failure gives no bytes, which the writer records as a gap.
size_t compress(const Chunk& chunk) {
  try {
    return encode_chunk(BufferPool::bytes(chunk.buffer), chunk_bytes(*chunk.header),
                        size_of(chunk.header->dtype));
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace

Pipeline::Pipeline(std::unique_ptr<Writer> writer, size_t max_bytes)
    : writer_(std::move(writer)),
      max_bytes_(max_bytes),
      pool_(max_bytes),
      writing_thread_([this] { write_loop(); }) {}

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
  while (!queue_.empty() && pool_.in_use() + batch_bytes_ + bytes > max_bytes_) {
    writable_.notify_one();
    written_.wait(lock);
  }
}

Chunk Pipeline::stage(std::shared_ptr<ValueHeader> header, const TensorView& tensor,
                      int64_t index) {
  const size_t size = encoded_bound(std::bit_ceil(chunk_bytes(*header)));
  {
    std::unique_lock lock(mutex_);
    wait_for_room(lock, size);
  }
  BufferPool::Buffer buffer = pool_.take(size);
  fill_chunk(tensor, header->grid, index, BufferPool::bytes(buffer));
  return {std::move(header), index, std::move(buffer)};
}

void Pipeline::send(Chunk chunk) {
  // Training keeps most of the cores, and a run that saves only statistics starts none of these.
  static const size_t wanted = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
  while (compressors_.size() < wanted) compressors_.emplace_back([this] { compress_loop(); });
  {
    const std::scoped_lock lock(mutex_);
    uncompressed_.push_back(&std::get<Chunk>(queue_.emplace_back(std::move(chunk))));
  }
  compressible_.notify_one();
}

void Pipeline::send(StepBatch batch) {
  std::unique_lock lock(mutex_);
  wait_for_room(lock, bytes_of(batch));
  batch_bytes_ += bytes_of(batch);
  queue_.emplace_back(std::move(batch));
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

bool Pipeline::front_is_ready() const {
  if (queue_.empty()) return false;
  const Chunk* chunk = std::get_if<Chunk>(&queue_.front());
  return chunk == nullptr || chunk->encoded_size;
}

void Pipeline::write_front(std::unique_lock<std::mutex>& lock) {
  const Item& item = queue_.front();
  const auto* batch = std::get_if<StepBatch>(&item);
  lock.unlock();
  if (batch != nullptr) {
    writer_->append(*batch);
  } else if (const auto* chunk = std::get_if<Chunk>(&item)) {
    writer_->write_chunk(*chunk->header, chunk->index,
                         {chunk->buffer.get(), chunk->encoded_size.value_or(0)});
  } else {
    std::get<Task>(item)(*writer_);
  }
  lock.lock();
  if (batch != nullptr) batch_bytes_ -= bytes_of(*batch);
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
      writable_.wait_until(lock, next_flush);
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
    const size_t size = compress(*chunk);
    lock.lock();
    chunk->encoded_size = size;
    writable_.notify_one();
  }
}

}  // namespace tensortap
