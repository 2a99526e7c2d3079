#include "record/reduce.hpp"

#include <bit>

#include "record/loss_scale.hpp"

namespace tensortap {
namespace {

StatsOptions options_for(const Request& request) {
  constexpr StatisticSet products = set_of(Statistic::prod) | set_of(Statistic::abs_prod);
  return {.product = (request.statistics & products) != 0};
}

void stage(const Capture& capture, Entry& entry, const Staging& to,
           std::optional<StatsPass>& pass) {
  const TensorView& tensor = capture.tensor->view;
  const auto header = std::make_shared<ValueHeader>(
      ValueHeader{to.global_step, static_cast<uint32_t>(entry.id), to.part, tensor.dtype,
                  ChunkGrid(tensor.shape, size_of(tensor.dtype))});
  if (to.hold) entry.chunks = std::make_unique<HeldChunks>(to.pipeline);
  for (int64_t index = 0; index < header->grid.chunks(); ++index) {
    if (pass) pass->advance_to(header->grid.first(index + 1));
    Chunk chunk = to.pipeline.stage(header, tensor, index, capture.scale);
    if (to.hold) {
      entry.chunks->add(std::move(chunk));
    } else {
      to.pipeline.send(std::move(chunk));
    }
  }
}

Record divided(const Record& record, double scale) { return unscaled(record, scale); }

}  // namespace

void launch(std::span<Capture> captures) {
  for (Capture& first : captures) {
    if (!first.tensor->view.on_gpu() || first.launched) continue;
    std::vector<Capture*> group;
    std::vector<TensorView> views;
    std::vector<StatsOptions> options;
    for (Capture& other : captures) {
      if (!share_a_stream(first.tensor->view, other.tensor->view)) continue;
      group.push_back(&other);
      views.push_back(other.tensor->view);
      options.push_back(options_for(other.request));
    }
    std::vector<PendingStats> results = launch_stats(views, options);
    for (size_t i = 0; i < group.size(); ++i) group[i]->launched = std::move(results[i]);
  }
}

void reduce(const Capture& capture, Entry& entry, const std::optional<Staging>& staging) {
  const auto& [id, tensor, frozen, shard] = *capture.tensor;
  Record record{
      .requested = capture.request.statistics,
      .dtype = tensor.dtype,
      .rank = static_cast<uint8_t>(tensor.shape.size()),
      .whole = static_cast<uint8_t>(entry.whole),
      .flags = static_cast<uint8_t>((frozen ? Record::frozen : 0) | (shard ? Record::sharded : 0)),
      .stats = {tensor.count()}};
  const bool is_inline = entry.whole && record.is_inline();
  std::optional<StatsPass> pass;
  if (!capture.launched) pass.emplace(tensor, options_for(capture.request));
  if (staging && !is_inline) stage(capture, entry, *staging, pass);
  if (pass) {
    record.stats = pass->finish();
    if (is_inline) copy_elements(tensor, 0, record.stats.count, &record.element);
    entry.record = record;
  } else if (const std::optional<PendingStats>& launched = capture.launched) {
    entry.record = Later<Record>::after({launched->fence()}, [=, pending = *launched] {
      Record late = record;
      late.stats = pending.get();
      if (is_inline) late.element = pending.first_element();
      return late;
    });
  }
  if (!capture.scale.known() || divides(capture.scale.get()))
    entry.record = once_known(divided, entry.record, capture.scale);
}

Later<Record> reduce_sparse(const Capture& values, const TensorView& indices,
                            std::span<const int64_t> shape) {
  const Record blank{.requested = values.request.statistics,
                     .dtype = values.tensor->view.dtype,
                     .rank = static_cast<uint8_t>(shape.size()),
                     .stats = {TensorView{.shape = shape}.count()}};
  const auto combine = [blank](const Stats& of_values, const Stats& of_indices, double scale) {
    Record record = blank;
    record.stats = sparse_stats(of_values, of_indices, blank.stats.count);
    return unscaled(record, scale);
  };
  return once_known(combine, stats_of(values.tensor->view, options_for(values.request)),
                    stats_of(indices), values.scale);
}

Later<Record> record_of(const Number& number, size_t rank, double timestamp) {
  return once_known(
      [=](double value) {
        return Record{.dtype = DType::float64,
                      .rank = static_cast<uint8_t>(rank),
                      .whole = 1,
                      .element = std::bit_cast<uint64_t>(value),
                      .timestamp = timestamp,
                      .stats = compute_stats({&value, DType::float64})};
      },
      number);
}

}  // namespace tensortap
