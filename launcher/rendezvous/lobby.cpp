#include "rendezvous/lobby.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "outer/munge.hpp"

namespace dlrun {
namespace {

// A guest that is dropped while it waits just calls again, and a dead one must soon make way for its replacement.
constexpr Milliseconds kWaitingGuestSilence = 8 * kSecond;
constexpr Milliseconds kGuestSilence = 2 * kMinute;
constexpr std::size_t kMostStrangersTold = 32;

constexpr const char* kHowToTie =
    "two jobs need different ports; if these nodes are one job, give them all the same --rdzv-id";

std::string word_at(const CommandLine& line, std::size_t index) {
  return index < line.words.size() ? quote(line.words[index]) : "nothing";
}

}  // namespace

Lobby::Lobby(Descriptor listener, const Meeting& meeting, Handlers handlers)
    : meeting_(meeting), handlers_(std::move(handlers)), roster_(meeting) {
  open_door(std::move(listener));
}

void Lobby::open_door(Descriptor listener) {
  listener_.emplace(std::move(listener), meeting_.secret.value_or(Secret()), kLobbyId,
                    [this](const std::shared_ptr<Link>& link, LinkEnvelope envelope) {
                      auto* enrol = std::get_if<Enrol>(&envelope.message);
                      if (enrol == nullptr) return link->close();
                      enrol->host = printable(enrol->host);
                      admit(link, std::move(*enrol));
                    });
}

// Absent if the caller belongs to this job.
std::optional<Verdict> Lobby::screen(const Link& link, const Enrol& enrol) {
  const Enrol& self = meeting_.self;
  // The host has called the master's address to see whether another is there, and has reached itself.
  if (enrol.id == self.id) return Verdict();
  const auto proved =
      meeting_.by_munge ? check_credential(enrol.credential, Channel::Role::kCaller, link.session()) : Done{};
  if (!proved) {
    Error error{format("{} cannot show that it belongs to the user whose job meets on {}: {}", enrol.host, self.host,
                       proved.error().message),
                "two jobs need different ports; nodes that do not share Slurm's MUNGE need the same DLRUN_SECRET"};
    if (enrol.credential.empty()) return Verdict{std::move(error), true, false, true};
    return note_stranger(error.message, error);
  }
  if (enrol.run != self.run || (!meeting_.outer.empty() && !enrol.task)) {
    const Error error{format("{} belongs to run {}, but the job that meets on {} is run {}", enrol.host,
                             quote(enrol.run), self.host, quote(self.run)),
                      "give every node of a job the same --rdzv-id, and two jobs different ports"};
    return note_stranger(error.message, error);
  }
  if (meeting_.is_tied) return std::nullopt;
  if (const auto index = first_difference(self.line, enrol.line)) {
    // The stranger is not shown this job's arguments.
    const std::string text = format("{} has another command line than the job that meets on {}: it has {}", enrol.host,
                                    self.host, word_at(enrol.line, *index));
    return note_stranger(format("{} where this job has {}", text, word_at(self.line, *index)),
                         {text + " where that job has something else", kHowToTie});
  }
  const auto agreed = roster_.check_terms(enrol);
  if (agreed) return std::nullopt;
  return note_stranger(agreed.error().message,
                       {agreed.error().message, "give every node of a job the same, and two jobs different ports"});
}

Verdict Lobby::note_stranger(const std::string& for_host, Error for_stranger) {
  if (strangers_.size() < kMostStrangersTold && strangers_.insert(for_host).second) handlers_.on_stranger(for_host);
  return {std::move(for_stranger), true};
}

void Lobby::admit(const std::shared_ptr<Link>& link, Enrol enrol) {
  const auto turn_away = [&](Verdict verdict) {
    link->send({.message = std::move(verdict)});
    link->close();
  };
  if (auto verdict = screen(*link, enrol)) return turn_away(std::move(*verdict));
  enrol.line = {};
  ++arrivals_;
  if (verdict_) {
    turn_away(*verdict_);
  } else if (const auto added = roster_.add(enrol); !added) {
    if (!handlers_.on_conflict) {
      note_stranger(added.error().message, {});
      // The node that it replaces may be dead, and not yet missed.
      return turn_away({.failure = added.error(), .try_again = static_cast<bool>(roster_.check_terms(enrol))});
    }
    turn_away({added.error()});
    return handlers_.on_conflict(added.error());
  } else {
    guests_[enrol.id] = {link, !enrol.credential.empty()};
    link->set_handlers({.on_broken = [this, member = enrol.id](const std::string&) {
      --arrivals_;
      forget(member);
      handlers_.on_change();
    }});
    link->keep_alive(kWaitingGuestSilence);
  }
  handlers_.on_change();
}

std::shared_ptr<Link> Lobby::welcome(std::uint64_t member, Welcome welcome) {
  Guest& guest = guests_.at(member);
  guest.welcomed = true;
  if (guest.shows_credential) welcome.credential = make_credential(Channel::Role::kCallee, guest.link->session());
  guest.link->send({.message = std::move(welcome)});
  guest.link->keep_alive(kGuestSilence);
  return guest.link;
}

void Lobby::seat_the_rest(const std::function<void(int signal)>& on_interrupted) {
  for (auto& [member, guest] : guests_) {
    if (guest.welcomed || !roster_.is_whole(member)) continue;
    welcome(member, {})->set_handlers({.on_report = [on_interrupted](const ReportEnvelope& envelope) {
      if (const auto* stop = std::get_if<Interrupted>(&envelope.message)) on_interrupted(stop->signal);
    }});
  }
}

void Lobby::forget_node_of(std::uint64_t member) {
  for (const std::uint64_t task : roster_.tasks_beside(member)) forget(task);
}

void Lobby::forget(std::uint64_t member) {
  roster_.remove(member);
  guests_.erase(member);
}

void Lobby::pronounce(const Verdict& verdict) {
  verdict_ = verdict;
  for (const auto& [member, guest] : guests_) {
    guest.link->set_handlers({});
    guest.link->send({.message = verdict});
  }
}

}  // namespace dlrun
