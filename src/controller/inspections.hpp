#pragma once

#include <functional>
#include <map>
#include <set>

#include "controller/actions.hpp"

namespace dlrun {

inline bool has_raised(const RankView& view) { return view.symptom.kind == Symptom::Kind::kException; }

// All the nodes' answers to one Inspect.
struct Inspection {
  std::vector<RankView> ranks;  // Ascending, like the next two.
  std::vector<StoreWait> store_waits;
  std::vector<int> store_visitors;
  std::vector<std::string> silent_hosts;

  std::vector<int> ranks_where(const std::function<bool(const RankView&)>& test) const;
};

// The rounds of inspection under way in one attempt.
class Inspections {
 public:
  using Handler = std::function<void(Inspection)>;

  Inspections(Outbox& outbox, const Plan& plan) : outbox_(outbox), plan_(plan) {}

  // The handler runs when every node has answered, or soon after `limit`, unless the attempt is gone by then.
  void begin(Inspect::Depth depth, Milliseconds limit, Handler on_done);

  void on_inspected(int agent, const Inspected& answer);
  void on_time();
  std::optional<Milliseconds> deadline() const;

 private:
  struct Round {
    Milliseconds end = 0;
    std::set<int> awaited;
    Inspection found;
    Handler on_done;
  };

  void finish(int number);

  Outbox& outbox_;
  const Plan& plan_;
  int last_round_ = 0;
  std::map<int, Round> rounds_;
};

}  // namespace dlrun
