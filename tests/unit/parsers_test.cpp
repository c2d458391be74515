#include "parsers.hpp"

#include <algorithm>
#include <array>

#include "base/random.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

std::string mutate_input(std::string text, Random& random) {
  constexpr auto dictionary = std::to_array<std::string_view>(
      {"-1", "0", "2147483647", "1e39", "nan", "\n", "=", ",", "\xff\xfe", "[", "\"", "\xff\xff\xff\x7f"});
  for (int mutation_count = 1 + random.sample_index(3); mutation_count > 0; --mutation_count) {
    const auto sample_position = [&] { return random.sample_index(static_cast<int>(text.size()) + 1); };
    const int position = sample_position();
    const std::string replacement = random.sample_bool()
                                        ? std::string(dictionary[random.sample_index(dictionary.size())])
                                        : text.substr(sample_position(), random.sample_index(12));
    text.replace(position, random.sample_bool() ? replacement.size() : random.sample_index(4), replacement);
  }
  return text;
}

TEST(Parsers, AcceptSamplesAndReturnValidResultsOrErrorsForMutatedInput) {
  const TemporaryDirectory directory;
  for (const Parser& parser : get_parsers()) {
    const std::string sample = parser.create_sample();
#ifndef NIGHTJAR_HAS_MARKUP
    if (parser.name == "importers" && !sample.starts_with('1')) continue;  // only COCO needs no YAML or XML parser
#endif
    EXPECT_NO_THROW(parser.parse(directory.get_path(), sample)) << parser.name;
    int rejected_count = 0;
    for (int seed = 0; seed < 1000; ++seed) {
      Random random(seed);
      try {
        parser.parse(directory.get_path(), mutate_input(sample, random));
      } catch (const Error&) {
        ++rejected_count;
      } catch (const std::exception& error) {
        ADD_FAILURE() << parser.name << ", seed " << seed << ": " << error.what();
      }
    }
    EXPECT_GT(rejected_count, 100) << parser.name;
  }
}

TEST(Parsers, RejectPathsLongerThanTheSystemLimit) {
  const TemporaryDirectory directory;
  const std::string long_name(300, 'x');
  const auto run_parser = [&](std::string_view parser_name, const std::string& text) {
    std::ranges::find(get_parsers(), parser_name, &Parser::name)->parse(directory.get_path(), text);
  };
  EXPECT_THROW(run_parser("list", long_name), Error);
  EXPECT_THROW(run_parser("data", "names=" + long_name), Error);
  EXPECT_THROW(run_parser("importers", "0names: [cat]\ntrain: " + long_name), Error);
}

}  // namespace
}  // namespace nightjar::test
