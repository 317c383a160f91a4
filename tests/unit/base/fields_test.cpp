#include "base/bytes.hpp"

#include <doctest/doctest.h>

namespace dlrun {

using namespace std::string_literals;

TEST_CASE("a frame is a count, then each field after its length") {
  CHECK(encode_fields({"ok", "", "\0"s}) == "\3\0\0\0\2\0\0\0ok\0\0\0\0\1\0\0\0\0"s);
}

TEST_CASE("a frame is taken only once it is whole, and the next one stays") {
  const Fields fields{"barrier", std::string(300, '\xff'), ""};
  const std::string bytes = encode_fields(fields);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    std::string part = bytes.substr(0, size);
    CHECK_FALSE(*take_fields(part));
    CHECK(part.size() == size);
  }
  std::string buffer = bytes + encode_fields({});
  CHECK(*take_fields(buffer) == fields);
  CHECK(*take_fields(buffer) == Fields{});
  CHECK(buffer.empty());
}

TEST_CASE("a frame past the limits is refused before its body arrives") {
  std::string largest = encode_fields({std::string(kMaxFrameSize - 8, 'x')});
  CHECK(*take_fields(largest));
  std::string longer = encode_fields({std::string(kMaxFrameSize - 7, 'x')}).substr(0, 8);
  CHECK_FALSE(take_fields(longer));

  std::string most = encode_fields(Fields(kMaxFieldCount));
  CHECK(*take_fields(most));
  std::string more = encode_fields(Fields(kMaxFieldCount + 1)).substr(0, 4);
  CHECK_FALSE(take_fields(more));
}

}  // namespace dlrun
