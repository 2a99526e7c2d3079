// What the hook adds to a LibTorch step. The argument is a scratch directory.

#include <cstring>
#include <ctime>
#include <thread>

#include <tensortap/torch.hpp>

#include "plain_read.hpp"
#include "timing.hpp"
#include "workloads.hpp"

namespace {

namespace fs = std::filesystem;
using tensortap::HookConfig;
using tensortap::Mode;

const std::array<std::pair<std::string, HookConfig>, 3>& captures() {
  static const std::vector<std::string> state{"weights", "biases", "gradients"};
  static const auto six =
      tensortap::ReductionConfig::from_names({"min", "max", "mean", "std", "l1", "l2"});
  static const std::array<std::pair<std::string, HookConfig>, 3> all{
      {{"six",
        {.save_config = {.save_interval = 1},
         .reduction_config = six,
         .include_collections = state}},
       {"health", {}},
       {"whole", {.save_config = {.save_interval = 1}, .include_collections = state}}}};
  return all;
}

double cpu_seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// Training steps. Loops share their model, so that memory treats them alike.
class Loop {
 public:
  /// Is given each weight, and later each gradient, and returns the seconds that count.
  using Visit = std::function<double(size_t, const at::Tensor&)>;

  explicit Loop(const workloads::Workload& workload, Visit visit = {})
      : workload_(workload), visit_(std::move(visit)) {}
  Loop(const workloads::Workload& workload, const fs::path& directory, const HookConfig& config)
      : Loop(workload) {
    fs::remove_all(directory);
    hook_ = std::make_unique<tensortap::TorchHook>(directory, config);
    hook_->register_module(*workload_.model);
    hook_->wrap_optimizer(optimizer_);
  }

  /// Times the last of a few steps, by when the caches are as in a real run.
  double turn() {
    double seconds = 0;
    double spent = 0;
    for (int i = 0; i < 4 && spent < 0.015; ++i) {
      spent += seconds = seconds_of([&] { step(); });
    }
    return visit_ ? counted_ : seconds;
  }

  /// Leaves the buffer empty. The step after such a wait is slow, and is not timed.
  double drained_turn(Loop& plain) {
    const double seconds = turn();
    hook_->flush();
    plain.step();
    return seconds;
  }

  /// The CPU time for each step that other threads take, with that of `close()`.
  double background_seconds() {
    const double before =
        cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    int steps = 0;
    for (double spent = 0; steps < 3 || spent < 0.3 * effort(); ++steps)
      spent += seconds_of([&] { step(); });
    const double training = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    hook_->close();
    return (cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - training - before) / steps;
  }

 private:
  void step() {
    std::optional<tensortap::StepScope> scope;
    if (hook_) scope.emplace(*hook_, Mode::train);
    optimizer_.zero_grad();
    counted_ = 0;
    for (size_t i = 0; visit_ && i < parameters_.size(); ++i) counted_ += visit_(i, parameters_[i]);
    const at::Tensor loss =
        torch::cross_entropy_loss(workload_.model->forward(workload_.batch), labels_);
    if (hook_) hook_->record_loss(loss);
    loss.backward();
    for (size_t i = 0; visit_ && i < parameters_.size(); ++i)
      counted_ += visit_(i, parameters_[i].grad());
    optimizer_.step();
  }

  workloads::Workload workload_;
  Visit visit_;
  double counted_ = 0;
  std::vector<at::Tensor> parameters_ = workload_.model->parameters();
  torch::optim::SGD optimizer_{parameters_, 1e-4};
  at::Tensor labels_ = torch::arange(workload_.model->forward(workload_.batch).size(0)) % 10;
  std::unique_ptr<tensortap::TorchHook> hook_;
};

void compare(const std::string& label, const workloads::Workload& workload, const fs::path& scratch,
             double seconds) {
  std::vector<at::Tensor> room;
  for (const at::Tensor& parameter : workload.model->parameters())
    room.push_back(torch::zeros_like(parameter));
  std::deque<Loop> loops;
  loops.emplace_back(workload);
  loops.emplace_back(workload, [](size_t, const at::Tensor& x) {
    return timed_plain_read(x.data_ptr(), x.nbytes());
  });
  loops.emplace_back(workload, [&](size_t i, const at::Tensor& x) {
    return seconds_of([&] { std::memcpy(room[i].data_ptr(), x.data_ptr(), x.nbytes()); });
  });
  for (const auto& [name, config] : captures())
    loops.emplace_back(workload, scratch / name, config);
  std::vector<Turn> turns;
  turns.reserve(loops.size());
  for (Loop& loop : loops) turns.emplace_back([&loop] { return loop.turn(); });
  turns.back() = [&] { return loops.back().drained_turn(loops.front()); };
  const std::vector<Samples> samples = in_turns(turns, seconds);
  loops.clear();

  const Figure step(samples[0]);
  row("C++ " + label + ": a step", step);
  torch::set_num_threads(1);
  std::this_thread::sleep_for(std::chrono::milliseconds(250));  // Until the pool stops spinning.
  for (size_t i = 0; i < captures().size(); ++i) {
    const auto& [name, config] = captures().at(i);
    const Figure delay(samples[3 + i], samples[0]);
    std::string remarks = delay.over(step, "a step");
    if (name != "health" && remarks.ends_with("step"))
      remarks += ", " + (name == "six" ? delay.over(Figure(samples[1]), "a read")
                                       : delay.over(Figure(samples[2]), "a copy"));
    row("  + " + name, delay, remarks,
        delay.median + Loop(workload, scratch / name, config).background_seconds());
  }
}

/// The training thread's own wait, without what the background threads do to the rest of its step.
void time_handing_over(const fs::path& scratch, int64_t mebibytes) {
  const at::Tensor x = torch::randn({mebibytes << 18});
  const at::Tensor room = torch::zeros_like(x);
  tensortap::TorchHook hook(scratch / fmt::format("whole_{}", mebibytes));
  const auto after_draining = [&](const Work& work) -> Turn {
    return [&hook, &x, work] {
      hook.flush();
      x.add_(0);  // As an update or a backward pass would leave it.
      const auto step = hook.step(Mode::train);
      return seconds_of(work);
    };
  };
  const std::vector<Samples> samples =
      in_turns({after_draining([&] { hook.save_tensor("x", x); }),
                after_draining([&] { std::memcpy(room.data_ptr(), x.data_ptr(), x.nbytes()); })},
               1);
  row(fmt::format("C++: the wait to save {} MiB whole", mebibytes), Figure(samples[0]),
      Figure(samples[0]).over(Figure(samples[1]), "a copy"));
}

void time_idle_step(const fs::path& scratch) {
  workloads::Workload workload = workloads::mlp();
  tensortap::TorchHook hook(scratch / "idle", {.save_config = {.save_interval = int64_t{1} << 60}});
  hook.register_module(*workload.model);
  const at::Tensor loss = torch::ones({});
  const Work step = [&] {
    const auto scope = hook.step(Mode::train);
    hook.record_loss(loss);
  };
  row("C++: a step with nothing due", Figure(in_turns({repeated(step)}, 0.2)[0]));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: bench_libtorch_steps SCRATCH_DIR");
  const fs::path scratch = fs::path(argv[1]) / "libtorch";
  const char* only = std::getenv("BENCH_ONLY");
  torch::set_num_threads(1);
  time_idle_step(scratch);
  for (const int64_t mebibytes : {1, 16, 256}) time_handing_over(scratch, mebibytes);
  for (const auto& [name, make] : workloads::all) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      for (const unsigned threads : std::set{1U, std::thread::hardware_concurrency()}) {
        const std::string label =
            fmt::format("{}, {}, {} thread{}", name, dtype == at::kFloat ? "float32" : "bfloat16",
                        threads, threads > 1 ? "s" : "");
        if (only != nullptr && label.find(only) == std::string::npos) continue;
        torch::manual_seed(0);
        torch::set_num_threads(static_cast<int>(threads));
        workloads::Workload workload = make();
        workload.model->to(dtype);
        compare(label, {workload.model, workload.batch.to(dtype)}, scratch,
                dtype == at::kFloat && threads == 1 ? 20 : 3);
      }
    }
  }
  return 0;
} catch (const std::exception& error) {
  tensortap::warn(error.what());
  return 2;
}
