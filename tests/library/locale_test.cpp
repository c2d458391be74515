// The calling program's locale must not change how the library parses numbers.

#include <cstdlib>
#include <locale>
#include <sstream>

#include "small_model.hpp"

namespace nightjar::test {
namespace {

/// Sets the global C and C++ locales to de_DE, whose decimal separator is a comma. It is compiled here, because few
/// systems have it installed.
class DecimalCommaLocale : public testing::Test {
 protected:
  ~DecimalCommaLocale() override {
    std::locale::global(std::locale::classic());
    unsetenv("LOCPATH");
  }

  void activate_locale() {
    const std::string command =
        std::format("localedef -i de_DE -f ISO-8859-1 '{}/de_DE'", locale_directory_.get_path().string());
    // NOLINTNEXTLINE(bugprone-command-processor)
    ASSERT_EQ(std::system(command.c_str()), 0) << "install the package 'locales'";
    setenv("LOCPATH", locale_directory_.get_path().c_str(), 1);
    std::locale::global(std::locale("de_DE"));
    ASSERT_EQ(std::strtod("1.25", nullptr), 1);
    ASSERT_EQ((std::ostringstream() << 1.25).str(), "1,25");
  }

  TemporaryDirectory locale_directory_;
};

TEST_F(DecimalCommaLocale, DoesNotChangeParsedCfgValues) {
  const auto pixels = make_random_bytes(Index{3} * 50 * 40, 1);
  const auto detect_with_options = [&](std::string_view head_options) {
    return detect_flattened(SmallModel(3, "", head_options).open_model(),
                            {.pixels = pixels.data(), .width = 50, .height = 40});
  };
  const std::vector<float> expected = detect_with_options("scale_x_y=1.25");
  ASSERT_NE(detect_with_options("scale_x_y=1"), expected);  // what a locale-dependent parser would read
  ASSERT_NO_FATAL_FAILURE(activate_locale());
  EXPECT_EQ(detect_with_options("scale_x_y=1.25"), expected);
}

}  // namespace
}  // namespace nightjar::test
