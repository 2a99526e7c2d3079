# Joins the page's files into one string, in the source file that `page_source` then names.
function(read_page_files result)
  set(joined "")
  foreach(name IN LISTS ARGN)
    set(path ${CMAKE_CURRENT_LIST_DIR}/page/${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(APPEND joined "${text}")
  endforeach()
  set(${result} "${joined}" PARENT_SCOPE)
endfunction()

read_page_files(style page.css)
read_page_files(scripts elements.js figure.js curves.js heat_maps.js sections.js)
read_page_files(page page.html)
string(CONFIGURE "${page}" page @ONLY)

set(page_source ${CMAKE_CURRENT_BINARY_DIR}/report_page.cpp)
file(CONFIGURE OUTPUT ${page_source} @ONLY CONTENT [[
#include "report/page.hpp"

const std::string_view tensortap::report_page = R"page(@page@)page";
]])
