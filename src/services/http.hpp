#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include "base/result.hpp"

namespace dlrun::http {

// As much of HTTP/1.1 as Horovod's client speaks: one request a connection, its body sized by Content-Length.

inline constexpr std::size_t kMaxHeadSize = std::size_t{8} << 10U;
inline constexpr std::size_t kMaxBodySize = std::size_t{16} << 20U;  // Gloo writes some 140 bytes for each peer.

enum class Status {
  kOk = 200,
  kBadRequest = 400,
  kNotFound = 404,
  kTooLarge = 413,
  kNotImplemented = 501,
  kFull = 507,
};

// It points into the bytes that were parsed.
struct Request {
  std::string_view method;
  std::string_view path;
  std::string_view body;
};

// No value while the request is incomplete. One past the limits is refused as soon as that shows.
Result<std::optional<Request>, Status> parse_request(std::string_view bytes);

std::string encode_response(Status status, std::string_view body = {});

// The key-value store through which Horovod's Gloo controller meets. Each communicator is a scope. A member puts its
// addresses at /SCOPE/RANK, gets those of all the others, and deletes /SCOPE/RANK to say that it has finished.

class Scopes {
 public:
  static constexpr std::size_t kCapacity = std::size_t{1} << 30U;

  struct Answer {
    Status status = Status::kOk;
    std::string_view body;  // Valid until the next request.
    bool expected = false;  // Not found, but its member has yet to put it, and the caller will ask until then.
  };

  explicit Scopes(std::size_t capacity = kCapacity) : free_(capacity) {}

  Answer answer(const Request& request);

 private:
  struct Scope {
    std::map<std::string, std::string, std::less<>> values;
    std::set<std::string, std::less<>> unfinished;  // The members' ranks.
  };

  Answer get(std::string_view scope, std::string_view key) const;
  Status put(std::string_view scope, std::string_view key, std::string_view value);
  void finish(std::string_view scope, std::string_view key);

  std::map<std::string, Scope, std::less<>> scopes_;
  std::size_t free_;
};

}  // namespace dlrun::http
