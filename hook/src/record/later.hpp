#pragma once

#include <algorithm>
#include <future>

#include <tensortap/gpu.hpp>

namespace tensortap {

using Fences = std::vector<std::shared_ptr<Fence>>;

/// A value that may still be on its way from a GPU, or whose arithmetic is left to the writing
/// thread. The training thread passes it on, and never waits for it.
template <typename T>
class Later {
 public:
  Later(T value = {}) : value_(std::move(value)) {}  // NOLINT(google-explicit-constructor)

  /// What `compute` returns. The first `get` calls it, and it may wait for `fences`.
  static Later after(Fences fences, auto compute) {
    std::erase(fences, nullptr);
    fences.erase(std::unique(fences.begin(), fences.end()), fences.end());
    Later later;
    later.deferred_ = std::make_shared<Deferred>(
        Deferred{std::move(fences), std::async(std::launch::deferred, std::move(compute)).share()});
    return later;
  }

  bool known() const { return !deferred_; }
  /// Whether `get` would return without waiting.
  bool ready() const { return known() || std::ranges::all_of(deferred_->fences, &Fence::done); }
  /// Waits if need be. Throws Error if the GPU has failed.
  const T& get() const { return known() ? value_ : deferred_->result.get(); }
  /// Makes the value known if it is ready, which frees what it was computed from.
  void settle() {
    if (!known() && ready()) *this = Later(get());
  }
  /// Adds what `get` would wait for to `fences`.
  void add_fences_to(Fences& fences) const {
    if (deferred_) fences.insert(fences.end(), deferred_->fences.begin(), deferred_->fences.end());
  }

 private:
  struct Deferred {
    Fences fences;
    std::shared_future<T> result;
  };

  T value_;
  std::shared_ptr<const Deferred> deferred_;
};

/// `compute` of the inputs' values: at once if they are all known, and otherwise later.
template <typename Compute, typename... Inputs>
auto once_known(const Compute& compute, const Later<Inputs>&... inputs) {
  using Result = Later<std::invoke_result_t<const Compute&, const Inputs&...>>;
  if ((inputs.known() && ...)) return Result(compute(inputs.get()...));
  Fences fences;
  (inputs.add_fences_to(fences), ...);
  return Result::after(std::move(fences), [=, copy = compute] { return copy(inputs.get()...); });
}

using Number = Later<double>;

/// The only element of `tensor`. Throws Error if it has more or fewer.
Number number_in(const TensorView& tensor);
Later<Stats> stats_of(const TensorView& tensor, StatsOptions options = {});

}  // namespace tensortap
