#include "integration/io/flag_values.h"

#include <fmt/format.h>
#include <rapidcheck.h>

#include "integration/training/options.h"
#include "tests/support/errors.h"

namespace tandem {
namespace {

TEST(FlagValues, BooleansHaveManySpellings) {
  for (const char* yes : {"yes", "YES", "True", "t", "Y", "1"}) EXPECT_TRUE(parse_boolean(yes));
  for (const char* no : {"no", "No", "FALSE", "f", "N", "0"}) EXPECT_FALSE(parse_boolean(no));
  for (const char* bad : {"", "2", "yess", "on"}) {
    EXPECT_THAT([&] { parse_boolean(bad); }, FailsWith("yes or no"));
  }
}

TEST(FlagValues, Sizes) {
  EXPECT_EQ(parse_size("0"), 0);
  EXPECT_EQ(parse_size("4096 b"), 4096);
  EXPECT_EQ(parse_size("512MiB"), 512 << 20);
  EXPECT_EQ(parse_size("8G"), int64_t{8} << 30);
  EXPECT_EQ(parse_size("1.5 GB"), 1'500'000'000);
  for (const char* bad : {"", "G", "-1M", "1 X", "1Gb/s", "nan", "inf", "1e30", "1.2.3"}) {
    EXPECT_THAT([&] { parse_size(bad); }, FailsWith("a size such as")) << bad;
  }
}

TEST(FlagValues, NumbersAreReadWholeAndKeptInRange) {
  EXPECT_EQ(parse_number("1e-4", 0, 1), 1e-4);
  EXPECT_EQ(parse_integer("010", 0, 10), 10);
  for (const char* bad : {"", "11", "-1", "1.0", "1 ", "0x1", "99999999999999999999"}) {
    EXPECT_THAT([&] { parse_integer(bad, 0, 10); }, FailsWith("from 0 to 10")) << bad;
  }
  for (const char* bad : {"", "nan", "inf", "-0.1", "0,5"}) {
    EXPECT_THAT([&] { parse_number(bad, 0, 1); }, FailsWith("from 0 to 1")) << bad;
  }
}

TEST(FlagValues, PrintedSizesReadBack) {
  EXPECT_TRUE(rc::check([](uint32_t count) {
    RC_ASSERT(parse_size(fmt::format("{} KiB", count)) == int64_t{count} * 1024);
    RC_ASSERT(parse_size(fmt::format("{}mb", count)) == int64_t{count} * 1'000'000);
  }));
}

TEST(FlagValues, AnyTextIsASizeOrAnInputError) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::resize(
        6, rc::gen::container<std::string>(rc::gen::elementOf(std::string("019.e-+ kGiBn\xff"))));
    try {
      RC_ASSERT(parse_size(text) >= 0);
    } catch (const InputError& error) {
      RC_ASSERT(std::string_view(error.what()).starts_with("expected a size"));
    }
  }));
}

TEST(FlagValues, ModesAreShortForOptions) {
  EXPECT_THAT(parse_modes("eager,static,fastrun,jit"), testing::ElementsAreArray(kModes));
  const CompileOptions jit = with_mode({.deterministic = true}, "jit");
  EXPECT_TRUE(jit.fast_run && jit.deterministic && !jit.eager);
  EXPECT_EQ(jit.opt_level, 3);
  EXPECT_EQ(mode_name({.opt_level = 3}), "custom");
}

}  // namespace
}  // namespace tandem
