#pragma once

#include <string_view>

namespace tensortap {

/// page.html, with its style sheet and scripts in place. CMake generates the definition.
extern const std::string_view report_page;

}  // namespace tensortap
