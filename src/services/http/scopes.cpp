#include "services/http/scopes.hpp"

#include "base/text.hpp"

namespace dlrun::http {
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
