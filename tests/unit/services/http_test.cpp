#include <doctest/doctest.h>

#include "services/http.hpp"

namespace dlrun::http {

TEST_CASE("a request is whole only with its last byte, and its body is any bytes") {
  const std::string body("a\r\n\r\n\0b", 7);
  const std::string bytes = "PUT /global/0 HTTP/1.1\r\nHost: x\r\ncontent-LENGTH:  7\r\n\r\n" + body;
  for (std::size_t size = 0; size < bytes.size(); ++size) CHECK_FALSE(*parse_request({bytes.data(), size}));
  const Request request = parse_request(bytes)->value_or(Request());
  CHECK(request.method == "PUT");
  CHECK(request.path == "/global/0");
  CHECK(request.body == body);
}

TEST_CASE("what is malformed or too large is refused") {
  const auto refusal = [](const std::string& head) { return parse_request(head + "\r\n\r\n").error(); };
  for (const char* head :
       {"", "GET /a/b", "GET /a/b SPDY/3", "GET /a/b HTTP/1.1\r\nno colon", "PUT /a/b HTTP/1.1\r\nContent-Length: -1",
        "PUT /a/b HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2"}) {
    CHECK(refusal(head) == Status::kBadRequest);
  }
  CHECK(refusal("PUT /a/b HTTP/1.1\r\nContent-Length: 16777217") == Status::kTooLarge);
  CHECK(refusal("PUT /a/b HTTP/1.1\r\nTransfer-Encoding: chunked") == Status::kNotImplemented);
  CHECK(refusal(std::string(kMaxHeadSize, 'x')) == Status::kTooLarge);

  Scopes scopes;
  for (const char* path : {"/", "/a", "/a/", "//b", "/a/b/c", "a/b/c"}) {
    CHECK(scopes.answer({"GET", path}).status == Status::kBadRequest);
  }
  CHECK(scopes.answer({"POST", "/a/b"}).status == Status::kNotImplemented);
}

TEST_CASE("a scope lasts until its last member has finished") {
  Scopes scopes;
  CHECK(scopes.answer({"GET", "/global/0"}).expected);
  CHECK_FALSE(scopes.answer({"GET", "/global/rank_0"}).expected);
  for (const char* path : {"/global/rank_0", "/global/0", "/global/1", "/cross_0/0"})
    scopes.answer({"PUT", path, path});
  scopes.answer({"DELETE", "/global/0"});
  scopes.answer({"DELETE", "/global/0"});
  CHECK(scopes.answer({"GET", "/global/0"}).body == "/global/0");
  scopes.answer({"DELETE", "/global/1"});
  CHECK(scopes.answer({"GET", "/global/0"}).status == Status::kNotFound);
  CHECK(scopes.answer({"GET", "/global/rank_0"}).status == Status::kNotFound);
  CHECK(scopes.answer({"GET", "/cross_0/0"}).status == Status::kOk);
}

TEST_CASE("the store has a capacity, and gets back what is replaced or finished") {
  Scopes scopes(1500);
  const std::string value(1000, 'x');
  CHECK(scopes.answer({"PUT", "/a/0", value}).status == Status::kOk);
  CHECK(scopes.answer({"PUT", "/a/0", value}).status == Status::kOk);
  CHECK(scopes.answer({"PUT", "/b/0", value}).status == Status::kFull);
  scopes.answer({"DELETE", "/a/0"});
  CHECK(scopes.answer({"PUT", "/b/0", value}).status == Status::kOk);
}

}  // namespace dlrun::http
