#include <tensortap/assertion.hpp>

#include "fuzz.hpp"

using namespace tensortap;

void fuzz(std::string_view input) {
  std::vector<Assertion> assertions;
  try {
    assertions = read_assertions(scratch_file("assertions.txt", input));
    for (const Assertion& assertion : assertions)
      assertion.selects({.name = "gradient/fc1.weight"});
  } catch (const ConfigError&) {
    return;
  }
  for (const Assertion& assertion : assertions) {
    const Assertion again = Assertion::parse(assertion.text);
    require(again.selector == assertion.selector && again.bound == assertion.bound);
  }
}
