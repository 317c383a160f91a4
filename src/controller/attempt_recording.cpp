#include "controller/attempt_recording.hpp"

#include "protocol/codec.hpp"
#include "protocol/packing.hpp"

namespace dlrun {
namespace {

bool leaves_no_trace(const Report& report) {
  const auto* progress = std::get_if<Progress>(&report);
  return (progress != nullptr && progress->round != 0) || std::holds_alternative<Inspected>(report) ||
         std::holds_alternative<PeerMessage>(report);
}

}  // namespace

void AttemptRecording::add(Milliseconds time, int agent, const Report* report) {
  if (is_too_long || (report != nullptr && leaves_no_trace(*report))) return;
  packing::pack(events, time);
  packing::pack(events, report == nullptr ? "" : encode(ReportEnvelope{agent, *report}).head);
  is_too_long = events.size() > kMostBytes;
  if (is_too_long) std::string().swap(events);
}

std::vector<AttemptRecording::Event> AttemptRecording::read() const {
  std::vector<Event> all;
  for (packing::Reader reader(events); !reader.has_read_all() && !reader.has_failed();) {
    Event& event = all.emplace_back();
    packing::unpack(reader, event.time);
    if (auto envelope = decode(reader.text())) {
      event.agent = std::get<ReportEnvelope>(*envelope).agent;
      event.report = std::move(std::get<ReportEnvelope>(*envelope).message);
    }
  }
  return all;
}

}  // namespace dlrun
