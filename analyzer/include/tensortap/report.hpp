#pragma once

#include <tensortap/analysis.hpp>

namespace tensortap {

/// Writes one HTML page of under 5 MB that needs no network, with `analysis` on top. It replaces
/// `file` whole or not at all. `progress` is told the share that is done, from 0 to 1.
void write_report(
    const Trial& trial, const Analysis& analysis, const std::filesystem::path& file,
    const std::function<void(double)>& progress = [](double /*done*/) {});

}  // namespace tensortap
