#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include "base/result.hpp"
#include "base/time.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

// The numbered files in .dlrun/claims, as anyone may look at them.

// A node's test of whether it can write lies beside the claims for a moment.
inline constexpr std::string_view kProbePrefix = "probe-";

// Each file's content, by its number.
using ClaimFiles = std::map<std::int64_t, std::string>;

std::string claim_folder(const std::string& root);
std::string claim_path(const std::string& folder, std::int64_t number);

// A folder that is gone has none.
Result<ClaimFiles> read_claims(const std::string& folder);

// Removes the claims below `number`, and the probes of killed nodes.
void remove_older_claims(const std::string& folder, std::int64_t number);

enum class Lock { kHeld, kFree, kUnknown };
Lock test_lock(const std::string& path);

// Names this run of this kernel. Empty if it is not known.
std::string boot_id();

struct LeaseTerms {
  Milliseconds beat = 3 * kSecond;     // Between renewals.
  Milliseconds expiry = 15 * kSecond;  // A claim that is not renewed for this long is dead.
  Milliseconds leaving = 2 * kSecond;  // A killed owner may hold its lock for this long.
  bool on_full_disk = false;  // Rely on the lock until there is room to write the claim. For those who make room.
};

// The error with which Lease::take would refuse a new job, if it would. It changes nothing, and may wait for the lease.
std::optional<Error> find_live_lease(const std::string& root, const LeaseTerms& terms);

// A job's exclusive hold on an output directory. A thread renews it until it is destroyed.
class Lease {
 public:
  // Makes `root` and its .dlrun if need be. Fails, naming the owner, if another job is alive there. A claim from
  // another machine has to be watched for some seconds to see whether it is renewed; `on_wait` is told so, on this
  // thread. If another agent of the same job holds it, the result has that owner and is not held.
  static Result<std::shared_ptr<Lease>> take(const std::string& root, const Owner& owner,
                                             const std::function<void(const std::string&)>& on_wait,
                                             const LeaseTerms& terms = {});

  // Gives the claim up. It may block. In a forked child it leaves the claim to the parent.
  ~Lease();

  bool is_held() const;
  const Owner& owner() const;

  // Fails if another job has taken the directory since. Call before a commit or a removal.
  Result<> confirm() const;

 private:
  struct State;
  explicit Lease(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace dlrun
