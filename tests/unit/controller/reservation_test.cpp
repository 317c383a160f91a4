#include "controller/reservation.hpp"

#include <doctest/doctest.h>

#include "base/format.hpp"
#include "base/text.hpp"

namespace dlrun {
namespace {

struct ThreeNodes {
  // "AGENT:take", "AGENT:wait" or "AGENT:free" for each order since the last call.
  std::string orders() {
    std::vector<std::string> words;
    for (const auto& action : std::exchange(outbox.actions, {})) {
      const auto& [agent, message, attempt] = std::get<OrderEnvelope>(action);
      const auto& order = std::get<Reserve>(message);
      words.push_back(format("{}:{}", agent, order.count == 0 ? "free" : order.may_wait ? "wait" : "take"));
    }
    return join(words, " ");
  }

  static NodePlan node(int agent, std::string host) {
    return {.agent = agent, .host = std::move(host), .workers = 1, .gpus = NodeGpus{{"0", "1"}}};
  }

  Outbox outbox;
  Shape shape;
  Plan plan{{node(0, "c"), node(1, "a"), node(2, "b")}};
  Reservation reservation{outbox, shape, plan};
};

}  // namespace

TEST_CASE_FIXTURE(ThreeNodes, "a job that waits for one node holds nothing on those after it by name") {
  CHECK(orders() == "1:take 2:take 0:take");
  reservation.on_reserved(0, {true, {"1"}});
  reservation.on_reserved(2, {false});
  reservation.on_reserved(1, {true});
  CHECK(orders() == "0:free 2:wait");
  CHECK(reservation.waits_on()->host == "b");

  reservation.on_reserved(2, {true, {"1"}});
  CHECK(orders() == "0:take");
  CHECK_FALSE(reservation.is_done());
  reservation.on_reserved(0, {true});
  CHECK(reservation.is_done());
  CHECK(plan.nodes[0].gpu_of(0) == "0");
  CHECK(plan.nodes[2].gpu_of(0) == "1");
}

}  // namespace dlrun
