#pragma once

// As much of HTTP/1.1 as Horovod's client speaks: one request a connection, its body sized by Content-Length.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace dlrun::http {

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

}  // namespace dlrun::http
