#include "outer/munge.hpp"

#include <sys/types.h>

#include <cstdlib>
#include <optional>

#include "base/format.hpp"
#include "devices/library.hpp"

namespace dlrun {
namespace {

// As in munge.h. The library is loaded on use, so that dlrun runs where it is missing.
constexpr int kUserRestriction = 9;
constexpr int kAnyUser = -1;

const Library& library() {
  static const Library munge("libmunge.so.2");
  return munge;
}

std::string encode(const std::string& payload, uid_t reader) {
  auto* create = library().find<void*()>("munge_ctx_create");
  void* context = create == nullptr ? nullptr : create();
  if (context == nullptr) return {};
  char* text = nullptr;
  const bool is_made =
      library().find<int(void*, int, ...)>("munge_ctx_set")(context, kUserRestriction, reader) == 0 &&
      library().call("munge_encode", &text, context, payload.data(), static_cast<int>(payload.size())) == 0;
  library().find<void(void*)>("munge_ctx_destroy")(context);
  std::string credential = is_made ? text : "";
  std::free(text);
  return credential;
}

struct Decoded {
  uid_t user = 0;
  std::string payload;
};

Result<Decoded> decode(const std::string& credential) {
  void* payload = nullptr;
  int size = 0;
  Decoded decoded;
  gid_t group = 0;
  void* const default_context = nullptr;
  const int problem =
      library().call("munge_decode", credential.c_str(), default_context, &payload, &size, &decoded.user, &group);
  if (payload != nullptr) decoded.payload.assign(static_cast<const char*>(payload), size);
  std::free(payload);
  if (problem == 0) return decoded;
  return Error{format("MUNGE says: {}", library().find<const char*(int)>("munge_strerror")(problem))};
}

// As the daemon sees it, which in a user namespace is not what getuid gives.
std::optional<uid_t> own_user() {
  static const auto user = []() -> std::optional<uid_t> {
    const std::string credential = encode("dlrun", static_cast<uid_t>(kAnyUser));
    if (credential.empty()) return std::nullopt;
    const auto decoded = decode(credential);
    return decoded ? std::optional(decoded->user) : std::nullopt;
  }();
  return user;
}

std::string payload_for(Channel::Role role, const Secret& session) {
  return (role == Channel::Role::kCaller ? "dlrun's caller " : "dlrun's callee ") + as_string(session);
}

}  // namespace

bool has_munge() { return own_user().has_value(); }

// Without the restriction, whoever got the credential could show it to Slurm as this user's.
std::string make_credential(Channel::Role role, const Secret& session) {
  const auto user = own_user();
  return user ? encode(payload_for(role, session), *user) : "";
}

Result<> check_credential(const std::string& credential, Channel::Role role, const Secret& session) {
  if (credential.empty() || !has_munge()) return Error{"it has no MUNGE credential"};
  const auto decoded = decode(credential);
  if (!decoded) return decoded.error();
  if (decoded->user != own_user()) return Error{format("it runs as user {}", decoded->user)};
  if (decoded->payload != payload_for(role, session)) return Error{"its credential is for another connection"};
  return Done{};
}

}  // namespace dlrun
