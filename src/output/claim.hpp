#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/result.hpp"
#include "base/time.hpp"
#include "checkpoints/records.hpp"

namespace dlrun {

struct ClaimTerms {
  Milliseconds beat = 3 * kSecond;     // Between renewals.
  Milliseconds lease = 15 * kSecond;   // A claim that is not renewed for this long is dead.
  Milliseconds leaving = 2 * kSecond;  // A killed owner may hold its lock for this long.
  bool on_full_disk = false;  // Rely on the lock until there is room to write the claim. For those who make room.
};

// The error with which Claim::take would refuse a new job, if it would. It changes nothing, and may wait for the lease.
std::optional<Error> find_live_claim(const std::string& root, const ClaimTerms& terms);

// A job's exclusive hold on an output directory. A thread renews it until it is destroyed.
class Claim {
 public:
  // Makes `root` and its .dlrun if need be. Fails, naming the owner, if another job is alive there. A claim from
  // another machine has to be watched for some seconds to see whether it is renewed; `on_wait` is told so, on this
  // thread. If another agent of the same job holds it, the result has that owner and is not held.
  static Result<std::shared_ptr<Claim>> take(const std::string& root, const Owner& owner,
                                             const std::function<void(const std::string&)>& on_wait,
                                             const ClaimTerms& terms = {});

  // Gives the claim up. It may block. In a forked child it leaves the claim to the parent.
  ~Claim();

  bool is_held() const;
  const Owner& owner() const;

  // Fails if another job has taken the directory since. Call before a commit or a removal.
  Result<> confirm() const;

 private:
  struct State;
  explicit Claim(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace dlrun
