#pragma once

// The key-value store through which Horovod's Gloo controller meets. Each communicator is a scope. A member puts its
// addresses at /SCOPE/RANK, gets those of all the others, and deletes /SCOPE/RANK to say that it has finished.

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "services/http/request.hpp"

namespace dlrun::http {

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
