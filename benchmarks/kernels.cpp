// Statistics of one tensor, against a plain read and LibTorch's own calls, on one thread.

#include <tensortap/histogram.hpp>
#include <tensortap/torch.hpp>

#include "plain_read.hpp"
#include "record/sampler.hpp"
#include "timing.hpp"

namespace {

/// The ways to get each of min and max, mean, l1, and l2. It is let off lightly: std comes from
/// the sum of squares, and it owes no counts or checksum. Types that it cannot sum are converted.
std::vector<std::vector<Work>> libtorch_calls(const at::Tensor& given) {
  const bool computes = given.is_floating_point() && given.element_size() > 1;
  const at::Tensor x = computes ? given : given.is_complex() ? given.abs() : given.to(at::kFloat);
  std::vector<std::vector<Work>> calls{
      {[=] { torch::aminmax(x); }, [=] { x.min(), x.max(); }, [=] { x.amin(), x.amax(); }},
      {[=] { x.sum(); }},
      {[=] { x.abs().sum(); }, [=] { x.norm(1); }},
      {[=] { x.flatten().dot(x.flatten()); }, [=] { x.norm(2); }, [=] { x.square().sum(); }}};
  if (!computes)
    calls.push_back({[=] { given.is_complex() ? given.abs() : given.to(at::kFloat); }});
  return calls;
}

void stats_row(const std::string& label, const at::Tensor& x) {
  std::vector<Turn> turns{
      repeated([&] { tensortap::compute_stats(tensortap::view_of(x), {.threads = 1}); }),
      repeated([&] { plain_read(x.data_ptr(), x.nbytes()); })};
  const auto calls =
      x.nbytes() < size_t{1} << 28 ? libtorch_calls(x) : std::vector<std::vector<Work>>();
  for (const std::vector<Work>& ways : calls)
    std::ranges::transform(ways, std::back_inserter(turns), repeated);
  const std::vector<Samples> samples = in_turns(turns, 0.4);
  const Figure ours(samples[0]);
  std::string remarks =
      fmt::format("{:.1f} GB/s, {}", static_cast<double>(x.nbytes()) / ours.median / 1e9,
                  ours.over(Figure(samples[1]), "a read"));
  double theirs = 0;
  auto next = samples.begin() + 2;
  for (const std::vector<Work>& ways : calls) {
    double fastest = INFINITY;
    for (size_t way = 0; way < ways.size(); ++way)
      fastest = std::min(fastest, Figure(*next++).median);
    theirs += fastest;
  }
  if (theirs > 0) remarks += fmt::format(", {:.3g}x LibTorch's six", ours.median / theirs);
  row("Stats of " + label, ours, remarks);
}

void pair_row(std::string_view label, const Work& ours, std::string_view name, const Work& theirs) {
  const std::vector<Samples> samples = in_turns({repeated(ours), repeated(theirs)}, 0.4);
  row(label, Figure(samples[0]), Figure(samples[0]).over(Figure(samples[1]), name));
}

void time_other_measures() {
  const at::Tensor x = torch::randn({1024, 1024});
  pair_row(
      "Histogram of 1024 x 1024 float32", [&] { tensortap::histogram(tensortap::view_of(x), 64); },
      "histc", [&] { x.histc(64); });
  tensortap::Sampler sampler;
  const tensortap::TensorInfo relu{"relu", tensortap::Role::layer_output, "", "ReLU"};
  int64_t step = 0;
  const Work sample = [&] { sampler.take(0, relu, tensortap::view_of(x), step += 1000).get(); };
  pair_row("Activity of a sample of its units", sample, "gt(0).sum(0) of all",
           [&] { x.gt(0).sum(0); });
}

}  // namespace

int main() try {
  torch::set_num_threads(1);
  torch::manual_seed(0);
  for (const auto& [name, dtype] :
       {std::pair{"float32", at::kFloat}, {"bfloat16", at::kBFloat16}}) {
    const int64_t per_kib = 1024 / static_cast<int64_t>(elementSize(dtype));
    for (const int64_t kib : {4, 40, 400})
      stats_row(fmt::format("{}, {} KiB", name, kib), torch::randn({kib * per_kib}, dtype));
    stats_row(fmt::format("{}, 1 GiB", name), torch::randn({1024 * per_kib}, dtype).repeat({1024}));
  }
  const at::Tensor x = torch::randn({320, 320});
  stats_row("320 x 320 float32, ReLU outputs", x.relu());
  stats_row("320 x 320 float32, sigmoid outputs", x.sigmoid());
  stats_row("320 x 320 float32, half of it -inf", x.masked_fill(x > 0, -INFINITY));
  stats_row("320 x 320 float32, transposed", x.t());
  stats_row("320 x 320 float32, channels last",
            x.view({4, 64, 20, 20}).contiguous(at::MemoryFormat::ChannelsLast));
  stats_row("320 x 320 bfloat16, transposed", x.to(at::kBFloat16).t());
  stats_row("2048 x 2048 float32, transposed", torch::randn({2048, 2048}).t());
  for (const auto& [name, dtype] :
       {std::pair{"float32", at::kFloat}, {"bfloat16", at::kBFloat16}}) {
    stats_row(fmt::format("8 x 64 x 112 x 112 {}, channels last", name),
              torch::randn({8, 64, 112, 112}, dtype).contiguous(at::MemoryFormat::ChannelsLast));
    stats_row(fmt::format("256 x 256 x 3 x 3 {}, channels last", name),
              torch::randn({256, 256, 3, 3}, dtype).contiguous(at::MemoryFormat::ChannelsLast));
  }
  stats_row("8 x 3 x 224 x 224 float32, channels last",
            torch::randn({8, 3, 224, 224}).contiguous(at::MemoryFormat::ChannelsLast));
  stats_row("320 x 320 float32, every other column", torch::randn({320, 640}).slice(1, 0, 640, 2));
  for (const at::ScalarType dtype :
       {at::kDouble, at::kHalf, at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kChar, at::kByte,
        at::kShort, at::kInt, at::kLong, at::kBool, at::kComplexFloat, at::kComplexDouble}) {
    const at::Tensor typed = (x * 20).to(dtype);
    stats_row(fmt::format("320 x 320 {}", to_string(tensortap::view_of(typed).dtype)), typed);
  }
  time_other_measures();
  return 0;
} catch (const std::exception& error) {
  tensortap::warn(error.what());
  return 2;
}
