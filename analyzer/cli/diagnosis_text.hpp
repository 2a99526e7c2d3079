// The diagnosis as people read it. However many findings there are, it fits on one screen.
#pragma once

#include <tensortap/analysis.hpp>

namespace tensortap::cli {

/// "TRAIN step 100 on worker_0".
std::string place_of(const Finding& finding);
/// "error: exploding_tensor at TRAIN step 100 on worker_0".
std::string heading_of(const Finding& finding);

/// Prints its heading and message.
void print_finding(const Finding& finding);
void print_diagnosis(const Analysis& analysis);

}  // namespace tensortap::cli
