#include "agent/serve/store/refusals.hpp"

#include <sys/socket.h>

#include "base/format.hpp"
#include "services/store_wire.hpp"

namespace dlrun::store {
namespace {

constexpr std::size_t kMostSilent = 16;
constexpr std::size_t kMostTold = 4;

}  // namespace

void Refusals::add(Descriptor socket, std::string who) {
  const int number = socket.get();
  if (told_.size() >= kMostTold || told_.contains(who) || hear_out(number, who)) return;
  shutdown(number, SHUT_WR);
  if (silent_.size() >= kMostSilent) silent_.erase(silent_.begin());
  const std::uint64_t arrival = arrivals_++;
  Watch& watch = silent_[arrival] = Watch(std::move(socket), [this, arrival, number, caller = std::move(who)] {
    if (hear_out(number, caller)) silent_.erase(arrival);
  });
  watch.want({.read = true});
}

bool Refusals::hear_out(int socket, const std::string& who) {
  char first = 0;
  const auto count = read_some(socket, &first, 1);
  if (count == 1U && may_be_client(first) && told_.size() < kMostTold && told_.insert(who).second) {
    venue_.report(
        Warning{format("PyTorch's store refused a connection from {}\n"
                       "hint: if that caller belongs to the job, use --store rank0, which admits everyone",
                       who)});
  }
  return count.has_value();
}

}  // namespace dlrun::store
