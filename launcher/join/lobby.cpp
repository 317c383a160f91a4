#include "join/lobby.hpp"

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

constexpr Milliseconds kGuestSilence = 2 * kMinute;

}  // namespace

Lobby::Lobby(Descriptor listener, const Meeting& meeting, Handlers handlers)
    : meeting_(meeting), handlers_(std::move(handlers)), roster_(meeting) {
  listener_.emplace(std::move(listener), meeting.secret.value_or(Secret()), kLobbyId,
                    [this](const std::shared_ptr<Link>& link, Envelope envelope) {
                      auto* enrol = std::get_if<Enrol>(&envelope.message);
                      if (enrol == nullptr) return link->close();
                      enrol->host = printable(enrol->host);
                      admit(link, *enrol);
                    });
}

void Lobby::admit(const std::shared_ptr<Link>& link, const Enrol& enrol) {
  const Enrol& self = meeting_.self;
  const auto turn_away = [&](Verdict verdict) {
    link->send({.message = std::move(verdict)});
    link->close();
  };
  // The host has called the master's address to see whether another is there, and has reached itself.
  if (enrol.id == self.id) return turn_away({});
  if (enrol.run != self.run || (!meeting_.outer.empty() && !enrol.task)) {
    Error error{format("{} belongs to run {}, but the job that meets on {} is run {}", enrol.host, quote(enrol.run),
                       self.host, quote(self.run)),
                "give every node of a job the same --rdzv-id, and two jobs different ports"};
    handlers_.on_stranger(error.message);
    return turn_away({std::move(error), true});
  }
  ++arrivals_;
  if (verdict_) {
    turn_away(*verdict_);
  } else if (const auto added = roster_.add(enrol); !added) {
    turn_away({added.error()});
    return handlers_.on_conflict(added.error());
  } else {
    guests_[enrol.id] = {link};
    link->set_handlers({.on_broken = [this, member = enrol.id](const std::string&) {
      --arrivals_;
      forget(member);
      handlers_.on_change();
    }});
    link->keep_alive(kGuestSilence);
  }
  handlers_.on_change();
}

std::shared_ptr<Link> Lobby::welcome(std::uint64_t member, const Welcome& welcome) {
  Guest& guest = guests_.at(member);
  guest.welcomed = true;
  guest.link->send({.message = welcome});
  return guest.link;
}

void Lobby::seat_the_rest(const std::function<void(int signal)>& on_interrupted) {
  for (auto& [member, guest] : guests_) {
    if (guest.welcomed || !roster_.is_whole(member)) continue;
    welcome(member, {})->set_handlers({.on_message = [on_interrupted](const Envelope& envelope) {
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
