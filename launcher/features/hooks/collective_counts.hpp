// What the hooks say of the collectives of one node's ranks (env/hooks/_dlrun_hooks/for_collectives.py).
#pragma once

#include <list>
#include <map>

#include "os/buffered_socket.hpp"
#include "workers/feature.hpp"

namespace dlrun {

class CollectiveCounts {
 public:
  struct Speaker {
    BufferedSocket* socket = nullptr;
    pid_t pid = 0;
    int rank = 0;
  };

  explicit CollectiveCounts(NodeContext& context) : context_(context) {}

  // Whether the frame is one of these.
  bool on_frame(const Speaker& speaker, const Fields& fields);
  void on_closed(const Speaker& speaker);
  void on_exit(int rank, int wait_status);

  void count(const Count& request, Progress& answer);
  void describe(RankView& view) const;
  void inspect(const Inspect& request, const std::shared_ptr<Inspected>& answer);

 private:
  struct Rank {
    Speaker speaker;  // Without a socket once the process has ended.
    std::int64_t total = 0;
    std::int64_t calls = 0;
    std::int64_t optimizer_steps = 0;
    bool is_pending = false;
    bool samples_finely = false;
    Milliseconds moved = 0;
    Milliseconds heard = 0;
    Milliseconds waited = 0;  // Both since it began.
    Milliseconds observed = 0;
    Milliseconds waited_at_count = 0;
    Milliseconds observed_at_count = 0;

    CollectiveRecord arriving;
    std::optional<CollectiveRecord> record;  // Absent once it is out of date.
    Milliseconds recorded = 0;
  };

  struct Request {
    Request(std::shared_ptr<Inspected> to, std::vector<int> ranks) : answer(std::move(to)), awaited(std::move(ranks)) {}

    std::shared_ptr<Inspected> answer;
    std::vector<int> awaited;
    Timer limit{[this] { answer.reset(); }};
  };

  void on_counts(Rank& rank, const Fields& fields);
  void on_record(Rank& rank, const Fields& fields);
  void answer_for(const Rank& rank);
  CollectiveRecord record_of(const Rank& rank) const;
  Milliseconds since_progress(const Rank& rank) const;

  NodeContext& context_;
  std::map<int, Rank> ranks_;
  std::list<Request> requests_;
  bool is_counted_ = false;  // As far as the head knows.
};

}  // namespace dlrun
