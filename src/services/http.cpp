#include "services/http.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun::http {
namespace {

constexpr std::string_view kEndOfHead = "\r\n\r\n";

const char* reason_of(Status status) {
  switch (status) {
    case Status::kOk:
      return "OK";
    case Status::kBadRequest:
      return "Bad Request";
    case Status::kNotFound:
      return "Not Found";
    case Status::kTooLarge:
      return "Content Too Large";
    case Status::kNotImplemented:
      return "Not Implemented";
    case Status::kFull:
      return "Insufficient Storage";
  }
  return "";
}

// `lines` begins with the request line.
Result<std::size_t, Status> body_size(const std::vector<std::string_view>& lines) {
  std::optional<std::int64_t> size;
  for (std::size_t index = 1; index < lines.size(); ++index) {
    const std::string_view line = lines[index];
    const auto colon = line.find(':');
    if (colon == std::string_view::npos) return Status::kBadRequest;
    const std::string name = to_lower(line.substr(0, colon));
    if (name == "transfer-encoding") return Status::kNotImplemented;
    if (name != "content-length") continue;
    if (size) return Status::kBadRequest;
    size = parse_natural(trim(line.substr(colon + 1)));
    if (!size) return Status::kBadRequest;
  }
  const auto bytes = static_cast<std::size_t>(size.value_or(0));
  if (bytes > kMaxBodySize) return Status::kTooLarge;
  return bytes;
}

}  // namespace

Result<std::optional<Request>, Status> parse_request(std::string_view bytes) {
  const auto head_size = bytes.substr(0, kMaxHeadSize).find(kEndOfHead);
  if (head_size == std::string_view::npos) {
    if (bytes.size() >= kMaxHeadSize) return Status::kTooLarge;
    return std::optional<Request>();
  }
  const auto lines = split(bytes.substr(0, head_size), '\n');
  const auto words = split_words(lines.front());
  if (words.size() != 3 || !words[2].starts_with("HTTP/1.")) return Status::kBadRequest;
  const auto size = body_size(lines);
  if (!size) return size.error();
  const std::string_view rest = bytes.substr(head_size + kEndOfHead.size());
  if (rest.size() < *size) return std::optional<Request>();
  return std::optional(Request{words[0], words[1], rest.substr(0, *size)});
}

std::string encode_response(Status status, std::string_view body) {
  return format("HTTP/1.1 {} {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}", static_cast<int>(status),
                reason_of(status), body.size(), body);
}

namespace {

constexpr std::size_t kEntryOverhead = 256;

bool is_rank(std::string_view key) { return parse_natural(key).has_value(); }

std::size_t cost_of(std::string_view scope, std::string_view key, std::string_view value) {
  return kEntryOverhead + scope.size() + key.size() + value.size();
}

}  // namespace

Scopes::Answer Scopes::answer(const Request& request) {
  const auto parts = split(request.path, '/');
  if (parts.size() != 3 || !parts[0].empty() || parts[1].empty() || parts[2].empty()) return {Status::kBadRequest};
  if (request.method == "GET") return get(parts[1], parts[2]);
  if (request.method == "PUT") return {put(parts[1], parts[2], request.body)};
  if (request.method != "DELETE") return {Status::kNotImplemented};
  finish(parts[1], parts[2]);
  return {};
}

Scopes::Answer Scopes::get(std::string_view scope, std::string_view key) const {
  if (const auto found = scopes_.find(scope); found != scopes_.end()) {
    const auto& values = found->second.values;
    if (const auto entry = values.find(key); entry != values.end()) return {.body = entry->second};
  }
  return {.status = Status::kNotFound, .expected = is_rank(key)};
}

Status Scopes::put(std::string_view scope, std::string_view key, std::string_view value) {
  const Answer old = get(scope, key);
  const std::size_t room = free_ + (old.status == Status::kOk ? cost_of(scope, key, old.body) : 0);
  if (cost_of(scope, key, value) > room) return Status::kFull;
  free_ = room - cost_of(scope, key, value);
  Scope& target = scopes_[std::string(scope)];
  target.values[std::string(key)] = value;
  if (is_rank(key)) target.unfinished.emplace(key);
  return Status::kOk;
}

// No member finishes before all have put, so the store need not know a scope's size. It is emptied after the last, or a
// second hvd.init() would read the addresses of the first.
void Scopes::finish(std::string_view scope, std::string_view key) {
  const auto found = scopes_.find(scope);
  if (found == scopes_.end()) return;
  auto& [values, unfinished] = found->second;
  if (unfinished.erase(std::string(key)) == 0 || !unfinished.empty()) return;
  for (const auto& [name, value] : values) free_ += cost_of(scope, name, value);
  scopes_.erase(found);
}

}  // namespace dlrun::http
