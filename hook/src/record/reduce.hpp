// Reads tensors: their statistics always, and their elements where those are wanted.
#pragma once

#include "record/open_step.hpp"

namespace tensortap {

/// A tensor that is due, and all that is needed to read it.
struct Capture {
  const Handover* tensor;
  Request request;
  /// What a gradient is divided by; see `divides`.
  Number scale{};
  /// Set once a GPU has been given the tensor.
  std::optional<PendingStats> launched{};
};

/// Starts the statistics of those that are on a GPU, with one launch for each stream.
void launch(std::span<Capture> captures);

/// Where the elements of a whole tensor go.
struct Staging {
  Pipeline& pipeline;
  int64_t global_step;
  uint32_t part;
  /// Keep the chunks in the entry, and do not send them yet.
  bool hold;
};

/// Fills in `entry.record`. With `staging`, it also copies the elements, a chunk at a time while
/// each is still in the cache.
void reduce(const Capture& capture, Entry& entry, const std::optional<Staging>& staging);

/// The record of a sparse tensor of this shape, whose coalesced values `capture` holds.
Later<Record> reduce_sparse(const Capture& values, const TensorView& indices,
                            std::span<const int64_t> shape);

/// The record of a float64 with `rank` sizes of 1.
Later<Record> record_of(const Number& number, size_t rank, double timestamp);

}  // namespace tensortap
