#include "rendezvous/server.hpp"

#include <algorithm>
#include <cctype>

#include "base/format.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "outer/munge.hpp"
#include "rendezvous/herald.hpp"

namespace dlrun {
namespace {

// A follower that is dropped while it waits just calls again, and a dead one must soon make way for its replacement.
constexpr Milliseconds kWaitingFollowerTimeout = 8 * kSecond;
constexpr Milliseconds kFollowerTimeout = 2 * kMinute;
constexpr std::size_t kMostRejectionsShown = 32;

constexpr const char* kHowToTie =
    "two jobs need different ports; if these nodes are one job, give them all the same --rdzv-id";

constexpr std::size_t kMostNames = 64;

// A place outside the word counts as a blank.
unsigned char letter_at(std::string_view word, std::size_t place) { return place < word.size() ? word[place] : ' '; }
bool is_digit(std::string_view word, std::size_t place) { return std::isdigit(letter_at(word, place)) != 0; }

// The end of the node's rank, if that stands at `start`. The 1 in 10 or in 0.1 is not one.
std::optional<std::size_t> end_of_rank(std::string_view word, std::size_t start, const CommandLine& line) {
  if (is_digit(word, start - 1) || (letter_at(word, start - 1) == '.' && is_digit(word, start - 2)))
    return std::nullopt;
  std::size_t end = start;
  while (is_digit(word, end)) ++end;
  if (letter_at(word, end) == '.' && is_digit(word, end + 1)) return std::nullopt;
  const auto number = parse_in_range(word.substr(start, end - start), 0, kMaxHosts);
  return number && std::ranges::count(line.own_ranks, *number) > 0 ? std::optional(end) : std::nullopt;
}

std::set<std::size_t> ends_of_names(std::string_view word, std::size_t start, const CommandLine& line) {
  std::set<std::size_t> ends;
  if (std::isalnum(letter_at(word, start - 1)) != 0) return ends;
  for (std::size_t index = 0; index < std::min(line.own_names.size(), kMostNames); ++index) {
    const std::string& name = line.own_names[index];
    if (!name.empty() && word.substr(start).starts_with(name) &&
        std::isalnum(letter_at(word, start + name.size())) == 0)
      ends.insert(start + name.size());
  }
  return ends;
}

// Walks both words at once. A step is a letter that they share, or a rank or a name in each.
bool are_alike(std::string_view left, const CommandLine& own, std::string_view right, const CommandLine& other) {
  std::set<std::pair<std::size_t, std::size_t>> reached{{0, 0}};
  while (!reached.empty()) {
    const auto [here, there] = reached.extract(reached.begin()).value();
    if (left.substr(here) == right.substr(there)) return true;
    if (here == left.size() || there == right.size()) continue;
    if (left[here] == right[there]) reached.emplace(here + 1, there + 1);
    if (const auto end = end_of_rank(left, here, own)) {
      if (const auto other_end = end_of_rank(right, there, other)) reached.emplace(*end, *other_end);
    }
    for (const std::size_t end : ends_of_names(left, here, own)) {
      for (const std::size_t other_end : ends_of_names(right, there, other)) reached.emplace(end, other_end);
    }
  }
  return false;
}

// The first word in which they differ by more than each node's own rank or name. It may lie just past the end of one.
std::optional<std::size_t> first_difference(const CommandLine& own, const CommandLine& other) {
  const std::size_t shared = std::min(own.words.size(), other.words.size());
  for (std::size_t index = 0; index < shared; ++index) {
    if (!are_alike(own.words[index], own, other.words[index], other)) return index;
  }
  return own.words.size() == other.words.size() ? std::nullopt : std::optional(shared);
}

std::string word_at(const CommandLine& line, std::size_t index) {
  return index < line.words.size() ? quote(line.words[index]) : "nothing";
}

}  // namespace

RendezvousServer::RendezvousServer(Descriptor listener, const RendezvousOptions& rendezvous, Handlers handlers)
    : rendezvous_(rendezvous), handlers_(std::move(handlers)), membership_(rendezvous) {
  listen(std::move(listener));
}

void RendezvousServer::listen(Descriptor listener) {
  listener_.emplace(std::move(listener), rendezvous_.secret.value_or(Secret()), kRendezvousId,
                    [this](const std::shared_ptr<Link>& link, LinkEnvelope envelope) {
                      auto* request = std::get_if<JoinRequest>(&envelope.message);
                      if (request == nullptr) return link->close();
                      request->host = printable(request->host);
                      admit(link, std::move(*request));
                    });
}

// Absent if the caller belongs to this job.
std::optional<JoinResult> RendezvousServer::check_caller(const Link& link, const JoinRequest& request) {
  const JoinRequest& self = rendezvous_.self;
  // The leader has called the master's address to see whether another is there, and has reached itself.
  if (request.id == self.id && !has_stepped_down_) return JoinResult();
  const auto proved =
      rendezvous_.by_munge ? check_credential(request.credential, Channel::Role::kCaller, link.session()) : Done{};
  if (!proved) {
    Error error{format("{} cannot show that it belongs to the user whose job meets on {}: {}", request.host, self.host,
                       proved.error().message),
                "two jobs need different ports; nodes that do not share Slurm's MUNGE need the same DLRUN_SECRET"};
    if (request.credential.empty()) return JoinResult{std::move(error), true, false, true};
    return reject(error.message, error);
  }
  if (request.run != self.run || (!rendezvous_.outer.empty() && !request.task)) {
    const Error error{format("{} belongs to run {}, but the job that meets on {} is run {}", request.host,
                             quote(request.run), self.host, quote(self.run)),
                      "give every node of a job the same --rdzv-id, and two jobs different ports"};
    return reject(error.message, error);
  }
  if (rendezvous_.is_tied) return std::nullopt;
  if (const auto index = first_difference(self.line, request.line)) {
    // The caller is not shown this job's arguments.
    const std::string text = format("{} has another command line than the job that meets on {}: it has {}",
                                    request.host, self.host, word_at(request.line, *index));
    return reject(format("{} where this job has {}", text, word_at(self.line, *index)),
                  {text + " where that job has something else", kHowToTie});
  }
  const auto agreed = membership_.check_terms(request);
  if (agreed) return std::nullopt;
  return reject(agreed.error().message,
                {agreed.error().message, "give every node of a job the same, and two jobs different ports"});
}

JoinResult RendezvousServer::reject(const std::string& for_leader, Error for_caller) {
  if (!has_stepped_down_ && rejections_.size() < kMostRejectionsShown && rejections_.insert(for_leader).second)
    handlers_.on_rejected(for_leader);
  return {std::move(for_caller), true};
}

void RendezvousServer::admit(const std::shared_ptr<Link>& link, JoinRequest request) {
  const auto refuse = [&](JoinResult result) {
    link->send({.message = std::move(result)});
    link->close();
  };
  if (auto result = check_caller(*link, request)) return refuse(std::move(*result));
  if (auto leader = leader_announced_by(request)) {
    refuse({});
    if (membership_.check_terms(request)) on_herald(std::move(*leader));
    return;
  }
  if (next_leader_) {
    link->send({.message = Adopt{.members = {*next_leader_}}});
    return link->close();
  }
  if (has_stepped_down_ || (!result_ && (followers_.contains(request.id) || called_back_.contains(request.id))))
    return refuse({.failure = Error{"the job's leader has yet to call"}, .try_again = true});
  request.line = {};
  ++member_count_;
  if (result_) {
    refuse(*result_);
  } else if (const auto added = membership_.add(request); !added) {
    if (!handlers_.on_conflict) {
      reject(added.error().message, {});
      // The node that it replaces may be dead, and not yet missed.
      return refuse({.failure = added.error(), .try_again = static_cast<bool>(membership_.check_terms(request))});
    }
    refuse({added.error()});
    return handlers_.on_conflict(added.error());
  } else {
    followers_[request.id] = {link, !request.credential.empty()};
    link->set_handlers({.on_broken = [this, member = request.id](const std::string&) {
      --member_count_;
      forget(member);
      handlers_.on_change();
    }});
    link->keep_alive(kWaitingFollowerTimeout);
  }
  handlers_.on_change();
}

void RendezvousServer::on_herald(Member leader) {
  next_leader_ = std::move(leader);
  if (has_stepped_down_) return;
  step_down();
  handlers_.on_superseded(next_leader_->name);
}

void RendezvousServer::step_down() {
  has_stepped_down_ = true;
  followers_.clear();
}

std::shared_ptr<Link> RendezvousServer::welcome(std::uint64_t member, JoinAccepted welcome) {
  Follower& follower = followers_.at(member);
  follower.welcomed = true;
  if (follower.shows_credential) welcome.credential = make_credential(Channel::Role::kCallee, follower.link->session());
  follower.link->send({.message = std::move(welcome)});
  follower.link->keep_alive(kFollowerTimeout);
  return follower.link;
}

void RendezvousServer::welcome_other_tasks(const std::function<void(int signal)>& on_interrupted) {
  for (auto& [member, follower] : followers_) {
    if (follower.welcomed || !membership_.is_whole(member)) continue;
    welcome(member, {})->set_handlers({.on_report = [on_interrupted](const ReportEnvelope& envelope) {
      if (const auto* stop = std::get_if<Interrupted>(&envelope.message)) on_interrupted(stop->signal);
    }});
  }
}

void RendezvousServer::forget_node_of(std::uint64_t member) {
  for (const std::uint64_t task : membership_.tasks_beside(member)) forget(task);
}

void RendezvousServer::forget(std::uint64_t member) {
  membership_.remove(member);
  followers_.erase(member);
}

void RendezvousServer::broadcast(const JoinResult& result) {
  result_ = result;
  for (const auto& [member, follower] : followers_) {
    follower.link->set_handlers({});
    follower.link->send({.message = result});
  }
}

}  // namespace dlrun
