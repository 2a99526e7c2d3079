#include "record/generated_text.hpp"

#include <cmath>
#include <numeric>

namespace tensortap {
namespace {

/// A longer list of integers is a batch of ids or classes, and not the next token of a few texts.
constexpr int64_t most_texts_in_a_list = 16;
/// A pass with more entries than this has a loop inside it, and is settled as it goes.
constexpr size_t most_held = size_t{1} << 14;

bool is_embedding(const TensorInfo& info) {
  return info.role == Role::layer_output &&
         (info.operation == "embedding" || info.operation == "Embedding" ||
          info.operation.ends_with("WordEmbedding"));
}

/// Whether tokens of this shape are one position of each text, or one text, or one position more
/// than the `earlier` ones.
bool looks_generated(std::span<const int64_t> shape, std::span<const int64_t> earlier) {
  const bool few = shape.size() < 2 ? TensorView{.shape = shape}.count() <= most_texts_in_a_list
                                    : shape.front() == 1 || shape.back() == 1;
  if (few || shape.size() != earlier.size()) return few;
  const auto change = [](int64_t now, int64_t before) { return now >= before ? now - before : 2; };
  return std::inner_product(shape.begin(), shape.end(), earlier.begin(), int64_t{0}, std::plus(),
                            change) == 1;
}

/// Whether a floating-point input is one position's embedding, or one-hot.
bool is_one_token(const TensorView& input, const Later<Record>& record) {
  if (input.shape.size() == 3 && input.shape[1] == 1) return true;
  if (!record.known() || input.count() < 3) return false;
  const Stats& stats = record.get().stats;
  return stats.zero_count == stats.count - 1 && stats.max == 1;
}

Record counts_alone(Record record) {
  const Stats& all = record.stats;
  record.stats = {all.count,
                  all.nan_count,
                  all.positive_inf_count,
                  all.negative_inf_count,
                  0,
                  NAN,
                  NAN,
                  NAN,
                  NAN,
                  NAN,
                  NAN,
                  NAN};
  record.flags |= Record::counts_only;
  return record;
}

}  // namespace

void GeneratedText::begin_pass(bool trains) {
  settle(false);
  holding_ = !trains;
}

void GeneratedText::look_at(const TensorInfo& info, const TensorView& tensor,
                            const Later<Record>& record) {
  const bool input = info.role == Role::input;
  if (input && (is_floating(tensor.dtype) || is_complex(tensor.dtype))) {
    generates_ |= is_one_token(tensor, record);
    return;
  }
  // An embedding shows tokens that no input did: where the model is called by its parts, or calls
  // the embedding again in a loop of its own.
  const bool embeds =
      is_embedding(info) && !tensor.shape.empty() && (!tokens_ || !info.name.ends_with("_0"));
  if (!embeds && (!input || tensor.dtype == DType::boolean || tokens_)) return;
  const std::span<const int64_t> shape = tensor.shape.first(tensor.shape.size() - (embeds ? 1 : 0));
  if (tokens_) earlier_tokens_ = *tokens_;
  generates_ |= looks_generated(shape, earlier_tokens_);
  tokens_.emplace(shape.begin(), shape.end());
}

void GeneratedText::hold(Entry entry, std::span<const int64_t> sizes) {
  held_.emplace_back(std::move(entry), Shape(sizes.begin(), sizes.end()));
  if (held_.size() >= most_held) release(generates_);
}

void GeneratedText::settle(bool scored) {
  release(generates_ && !scored);
  if (tokens_) earlier_tokens_ = std::move(*tokens_);
  tokens_.reset();
  holding_ = generates_ = false;
}

void GeneratedText::release(bool withhold) {
  for (auto& [entry, sizes] : held_) {
    if (withhold) {
      entry.record = once_known(counts_alone, entry.record);
      entry.sample = {};
      entry.counts_only = true;
    }
    step_.add(std::move(entry), sizes);
  }
  held_.clear();
}

}  // namespace tensortap
