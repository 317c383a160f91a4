#include "root.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "net/announcement.hpp"
#include "protocol/codec.hpp"

namespace dlrun::sim {
namespace {

JobSettings make_settings(int nodes) {
  JobSettings settings{.shape = {.gpus_per_node = Root::kWorkers}, .job = {"0123456789abcdef", {"train.py"}, "/work"}};
  constexpr int kVariables = 64;
  for (int index = 0; index < kVariables; ++index)
    settings.job.forwarded[format("VARIABLE_{}", index)] = std::string(50, 'x');
  for (int agent = 0; agent < nodes; ++agent) settings.hosts.push_back({host_name(agent)});
  return settings;
}

}  // namespace

std::string frame_of(Encoded encoded) { return std::move(encoded.head.append(encoded.body)); }

std::vector<AnyEnvelope> messages_in(std::string_view frame) {
  std::vector<AnyEnvelope> messages;
  AnyEnvelope envelope = decode(frame).value();
  const auto* own = std::get_if<LinkEnvelope>(&envelope);
  if (const auto* bundle = own == nullptr ? nullptr : std::get_if<Bundle>(&own->message)) {
    messages.reserve(bundle->frames.size());
    for (const auto& packed : bundle->frames) messages.push_back(decode(packed).value());
  } else {
    messages.push_back(std::move(envelope));
  }
  return messages;
}

std::string host_name(int agent) { return format("gpu-{:04}", agent); }

Root::Root(int nodes, Send send)
    : send_(std::move(send)),
      controller_(make_settings(nodes)),
      router_(first_branches({0, nodes}, nodes, kDefaultFanOut)),
      members_(nodes) {}

void Root::begin() {
  for (const Branch branch : router_.branches()) {
    children_.push_back({branch.end - branch.first});
    LogIn errand{{"ssh"}, "/work", {std::string(100, 'x')}};
    for (int agent = branch.first + 1; agent < branch.end; ++agent) errand.logins.push_back({agent, host_name(agent)});
    if (!errand.logins.empty()) send_(branch, frame_of(encode({.message = errand})), true);
  }
  perform(controller_.begin(0));
  controller_.expect_agents(0);
}

void Root::on_frame(std::string_view frame, Milliseconds now) {
  for (const auto& envelope : messages_in(frame)) {
    const auto* report = std::get_if<ReportEnvelope>(&envelope);
    report != nullptr ? on_report(*report, now) : on_link_message(std::get<LinkEnvelope>(envelope), now);
  }
}

void Root::on_link_message(const LinkEnvelope& envelope, Milliseconds now) {
  if (const auto* said = std::get_if<LoginSaid>(&envelope.message)) return on_announced(envelope.agent, said->line);
  if (++finished_ == children_.size()) perform(controller_.on_branches_done(now));
}

void Root::on_report(const ReportEnvelope& report, Milliseconds now) {
  const auto* output = std::get_if<Output>(&report.message);
  if (output == nullptr) return perform(controller_.on_message(report, now));
  mixer_.add(output->rank, output->stream, output->bytes);
  lines_shown += std::ranges::count(mixer_.take(), '\n');
}

void Root::on_announced(int agent, const std::string& line) {
  members_[agent] = {host_name(agent), decode_announcement(line).value().contact};
  controller_.on_announced(agent, members_[agent].name);
  const std::size_t child = router_.child_of(agent).value();
  if (--children_[child].unannounced > 0) return;
  const auto [first, end] = router_.branches()[child];
  send_({first, end},
        frame_of(encode({first, Adopt{first, {members_.begin() + first, members_.begin() + end}, kDefaultFanOut}})),
        false);
  for (const auto& order : std::exchange(children_[child].unsent, {})) deliver(child, order);
}

void Root::perform(Actions actions) {
  std::vector<OrderEnvelope> orders;
  for (auto& action : actions) {
    if (auto* order = std::get_if<OrderEnvelope>(&action)) orders.push_back(std::move(*order));
    if (const auto* milestone = std::get_if<Milestone>(&action))
      stragglers += std::holds_alternative<Straggler>(milestone->what) ? 1 : 0;
    if (auto* end = std::get_if<Conclude>(&action)) conclusion = std::move(*end);
  }
  router_.route_together(
      std::move(orders), [this](std::size_t child, const OrderEnvelope& order) { deliver(child, order); },
      [this](std::size_t child, const std::vector<OrderEnvelope>& run) {
        for (auto& frame : frames_of(run)) send_(router_.branches()[child], std::move(frame), false);
      });
}

void Root::deliver(std::size_t child, const OrderEnvelope& order) {
  if (children_[child].unannounced > 0) return children_[child].unsent.push_back(order);
  send_(router_.branches()[child], frame_of(encode(order)), false);
}

}  // namespace dlrun::sim
