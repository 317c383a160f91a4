// The launcher without its I/O: the real Controller, Router, LineMixer and encoding, with frames in and frames out.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "controller/controller.hpp"
#include "protocol/codec.hpp"
#include "terminal/line_mixer.hpp"
#include "tree/router.hpp"

namespace dlrun::sim {

std::string frame_of(Encoded encoded);
template <typename Content>
std::vector<std::string> frames_of(const std::vector<Envelope<Content>>& envelopes) {
  std::vector<Encoded> encoded;
  encoded.reserve(envelopes.size());
  for (const auto& envelope : envelopes) encoded.push_back(encode(envelope));
  std::vector<std::string> frames;
  for (auto& frame : bundle(std::move(encoded))) frames.push_back(frame_of(std::move(frame)));
  return frames;
}

// What a Link would deliver of it.
std::vector<AnyEnvelope> messages_in(std::string_view frame);

std::string host_name(int agent);

class Root {
 public:
  static constexpr int kWorkers = 8;

  // To the agent or the ssh relay on the branch's head.
  using Send = std::function<void(Branch branch, std::string frame, bool to_ssh_relay)>;

  Root(int nodes, Send send);

  void begin();
  // An announcement comes as LoginSaid, also from an ssh client of the launcher's own.
  void on_frame(std::string_view frame, Milliseconds now);
  void on_time(Milliseconds now) { perform(controller_.on_time(now)); }
  std::optional<Milliseconds> deadline() const { return controller_.deadline(); }

  std::optional<Conclude> conclusion;
  std::size_t lines_shown = 0;
  int stragglers = 0;

 private:
  struct Child {
    int unannounced = 0;
    std::vector<OrderEnvelope> unsent;
  };

  void on_link_message(const LinkEnvelope& envelope, Milliseconds now);
  void on_report(const ReportEnvelope& report, Milliseconds now);
  void on_announced(int agent, const std::string& line);
  void perform(Actions actions);
  void deliver(std::size_t child, const OrderEnvelope& order);

  Send send_;
  Controller controller_;
  Router router_;
  LineMixer mixer_{true};
  std::vector<Child> children_;
  std::vector<Member> members_;
  std::size_t finished_ = 0;
};

}  // namespace dlrun::sim
