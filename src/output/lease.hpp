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

// One job at a time owns an output directory. Its lease is the highest numbered file in .dlrun/claims.

// A node's test of whether it can write lies beside the leases for a moment.
inline constexpr std::string_view kProbePrefix = "probe-";

// Each file's content, by its number.
using LeaseFiles = std::map<std::int64_t, std::string>;

std::string lease_folder(const std::string& root);
std::string lease_path(const std::string& folder, std::int64_t number);

// A folder that is gone has none.
Result<LeaseFiles> read_leases(const std::string& folder);

// Names this run of this kernel. Empty if it is not known.
std::string boot_id();

struct LeaseTerms {
  Milliseconds beat = 3 * kSecond;     // Between renewals.
  Milliseconds expiry = 15 * kSecond;  // A lease that is not renewed for this long is dead.
  Milliseconds leaving = 2 * kSecond;  // A killed owner may hold its lock for this long.
  bool on_full_disk = false;  // Rely on the lock until there is room to write the lease. For those who make room.
};

// The error with which Lease::take would refuse a new job, if it would. It changes nothing, and may wait until a lease
// expires.
std::optional<Error> find_live_lease(const std::string& root, const LeaseTerms& terms);

// A job's exclusive hold on an output directory. A thread renews it until it is destroyed.
class Lease {
 public:
  // Makes `root` and its .dlrun if need be. Fails, naming the owner, if another job is alive there. A lease from
  // another machine has to be watched for some seconds to see whether it is renewed; `on_wait` is told so, on this
  // thread. If another agent of the same job holds it, the result has that owner and is not held.
  static Result<std::shared_ptr<Lease>> take(const std::string& root, const Owner& owner,
                                             const std::function<void(const std::string&)>& on_wait,
                                             const LeaseTerms& terms = {});

  // Gives the lease up. It may block. In a forked child it leaves the lease to the parent.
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
