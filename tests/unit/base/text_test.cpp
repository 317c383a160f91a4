#include "base/text.hpp"

#include <doctest/doctest.h>

namespace dlrun {

TEST_CASE("split keeps empty fields and split_words does not") {
  CHECK(split("a,,b", ',') == std::vector<std::string_view>{"a", "", "b"});
  CHECK(split_words(" a\t b\r\n") == std::vector<std::string_view>{"a", "b"});
}

TEST_CASE("numbers are plain digits that fit") {
  CHECK(parse_natural("007") == 7);
  for (const char* text : {"", "-1", "+1", " 1", "1 ", "1.0", "0x1", "99999999999999999999"}) {
    CHECK_FALSE(parse_natural(text));
  }
  CHECK(parse_in_range("8", 1, 8) == 8);
  CHECK_FALSE(parse_in_range("9", 1, 8));
}

TEST_CASE("printable keeps text and escapes what could drive a terminal") {
  CHECK(printable("gr\xc3\xb6\xc3\x9f \xf0\x9f\x9a\x80") == "gr\xc3\xb6\xc3\x9f \xf0\x9f\x9a\x80");
  CHECK(printable("\x1b[2J\n") == "\\x1b[2J\\x0a");
  CHECK(printable("\xc2\x9b") == "\\xc2\\x9b");
  CHECK(printable("\xff\xed\xa0\x80\xc3") == "\\xff\\xed\\xa0\\x80\\xc3");
}

TEST_CASE("only the shortest form of a character is UTF-8") {
  CHECK(first_character("\xc2\x80z").value().code == 0x80);
  CHECK(first_character("\xf4\x8f\xbf\xbf").value().length == 4);
  for (const char* text : {"", "\x80", "\xc0\xaf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"})
    CHECK_FALSE(first_character(text));
}

TEST_CASE("long lists are cut short") {
  CHECK(join_briefly(std::vector<std::string>(10, "n")) == "n, n, n, n, n, n, n, n and 2 more");
}

}  // namespace dlrun
