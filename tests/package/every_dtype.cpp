// Saves the bytes 0, 1, ..., 59, 0, 1, ... as a tensor of each dtype, and prints the rules'
// verdicts.

#include <iostream>

#include <tensortap/analysis.hpp>
#include <tensortap/hook.hpp>

int main(int /*argc*/, char** argv) try {
  using namespace tensortap;
  {
    Hook hook(argv[1]);
    const auto step = hook.step(Mode::train);
    for (int number = 0; number < dtype_count; ++number) {
      Array array{static_cast<DType>(number), {3, 301, 499}, {}};
      const size_t period = array.dtype == DType::boolean ? 2 : 60;
      array.bytes.resize(array.view().count() * size_of(array.dtype));
      for (size_t i = 0; i < array.bytes.size(); ++i)
        array.bytes[i] = static_cast<std::byte>(i % period);
      hook.save_tensor("all/" + std::string(to_string(array.dtype)), array.view());
    }
    hook.save_scalar("third", 1.0 / 3);
  }
  for (const RuleOutcome& rule : analyze(Trial(argv[1])).rules)
    std::cout << rule.name << ' ' << to_string(rule.status) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
