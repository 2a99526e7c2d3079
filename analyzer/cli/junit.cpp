#include "junit.hpp"

#include "output.hpp"

namespace tensortap::cli {
namespace {

using Result = TestCase::Result;

/// Fit for an attribute or an element. XML has no way to write control characters, U+FFFE, U+FFFF
/// or bytes that are not UTF-8.
std::string escaped(std::string_view text) {
  static const std::map<std::string_view, std::string_view> entities{
      {"&", "&amp;"},  {"<", "&lt;"},          {">", "&gt;"},         {"\"", "&quot;"},
      {"\n", "&#10;"}, {"\ufffe", "&#xfffd;"}, {"\uffff", "&#xfffd;"}};
  const std::string utf8 =
      Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string xml;
  for (std::string_view rest = utf8; !rest.empty();) {
    const auto entity = std::ranges::find_if(
        entities, [&](const auto& each) { return rest.starts_with(each.first); });
    xml += entity == entities.end() ? rest.substr(0, 1) : entity->second;
    rest.remove_prefix(entity == entities.end() ? 1 : entity->first.size());
  }
  return printable(xml);
}

}  // namespace

void print_junit(std::string_view suite, const std::vector<TestCase>& cases) {
  const auto count = [&](Result result) {
    return std::ranges::count(cases, result, &TestCase::result);
  };
  const std::string totals = fmt::format(
      R"(name="{}" tests="{}" failures="{}" errors="{}" skipped="{}")", escaped(suite),
      cases.size(), count(Result::failed), count(Result::error), count(Result::skipped));
  fmt::print("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite {0}>\n",
             totals);
  for (const TestCase& test : cases) {
    fmt::print(R"(    <testcase classname="{}" name="{}">)", escaped(suite), escaped(test.name));
    const char* element = std::array{"system-out", "failure", "skipped", "error"}.at(
        static_cast<size_t>(test.result));
    if (test.result != Result::passed) {
      fmt::print(R"(<{0} message="{1}">{2}</{0}>)", element,
                 escaped(test.message.substr(0, test.message.find('\n'))), escaped(test.message));
    } else if (!test.message.empty()) {
      fmt::print("<{0}>{1}</{0}>", element, escaped(test.message));
    }
    fmt::print("</testcase>\n");
  }
  fmt::print("  </testsuite>\n</testsuites>\n");
}

}  // namespace tensortap::cli
