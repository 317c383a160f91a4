#include "hosts/text_file.hpp"

#include "helpers.hpp"

namespace dlrun {
namespace {

using namespace std::string_literals;

std::string text_at(const std::string& path) {
  const auto text = read_text_file(path, "list");
  return text ? *text : show(text.error());
}

std::string text_of(std::string_view bytes) { return text_at(TemporaryFile(bytes).path()); }

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit & 0xffU);
    bytes += static_cast<char>(big_endian ? unit & 0xffU : unit >> 8U);
  }
  return bytes;
}

}  // namespace

TEST_CASE("line endings and byte-order marks are evened out") {
  CHECK(text_of("").empty());
  CHECK(text_of("a\r\nb\rc\n\nd") == "a\nb\nc\n\nd");
  CHECK(text_of("\ufeffa\r\n\ufeffb\r\n") == "a\nb\n");
}

TEST_CASE("UTF-16 is read in both byte orders") {
  for (const bool big_endian : {false, true}) {
    CHECK(text_of(utf16(u"\ufeffn1 # \u00e9\u4e00\U0001f680\r\n", big_endian)) == "n1 # \u00e9\u4e00\U0001f680\n");
    CHECK(text_of(utf16(u"\ufeffA=//a/./b//", big_endian)) == "A=//a/./b//");
    check_error(text_of(utf16(u"n1\n", big_endian)), "UTF-16 is read only with a byte-order mark");
    check_error(text_of(utf16(u"\ufeffn1", big_endian) + "x"), "cut short or damaged");
    for (const auto* text : {u"\ufeffn1 \xd83d", u"\ufeffn1 \xd83d n2", u"\ufeffn1 \xde80\xde80"}) {
      check_error(text_of(utf16(text, big_endian)), "cut short or damaged");
    }
  }
}

TEST_CASE("what is not text is refused") {
  check_error(text_of("n1\nn2\0\nn3\n"s), "line 2 has a NUL byte");
  check_error(text_of("n1\n# caf\xe9\n"), "line 2 is not UTF-8: it has the byte \\xe9");
  check_error(text_of("abc\0"s), "NUL byte");
  check_error(text_of("\xff\xfe\0\0n\0\0\0"s), "NUL byte");  // UTF-32
  check_error(text_at("/dev/zero"), "cannot read list '/dev/zero': it is larger than 16 MiB");
  check_error(text_at("/"), "it is a directory");
  check_error(text_at(TemporaryFile("").path() + ".missing"), "No such file or directory");
}

TEST_CASE("a pipe is read to its end") {
  Pipe pipe = make_pipe();
  REQUIRE(write_all(pipe.write_end.get(), "n1\r\nn2\r\n") == 0);
  pipe.write_end.close();
  CHECK(text_at(format("/dev/fd/{}", pipe.read_end.get())) == "n1\nn2\n");
}

}  // namespace dlrun
