// Throws random requests, hang-ups, timeouts and I/O errors at the real Coordinator.

#include <doctest/doctest.h>

#include <array>
#include <random>

#include "coordinator/coordinator.hpp"

namespace dlrun {
namespace {

constexpr int kRanks = 3;

const std::vector<Fields> kRequests = {
    {"barrier", "a", ""},
    {"barrier", "b", "5"},
    {"broadcast", "a", "", "1", "bytes", "z"},
    {"broadcast", "a", "", "2", "bytes", "z"},
    {"gather", "a", "", "1", "z"},
    {"gather", "a", "5", "2", "z"},
    {"checkpoint", "1", ""},
    {"checkpoint", "2", "5"},
    {"commit", "", "0"},
    {"commit", "5", "1", "loss", "nan"},
    {"commit"},
    {"abort", "no", "1"},
    {"publish", "x"},
    {"remove", "../x"},
    {"once", "o", "9", "job", "key"},
    {"once", "p", "", "node", ""},
    {"nonsense"},
};

class Crowd {
 public:
  explicit Crowd(unsigned seed) : random_(seed) {
    coordinator_.open();
    while (!coordinator_.opened()) do_a_file_operation(false);
    for (auto& client : clients_) client = ++last_client_;
  }

  void act() {
    const int slot = pick(clients_.size());
    std::int64_t& client = clients_[slot];
    const int choice = pick(20);
    if (choice == 0) {
      coordinator_.on_calls(0, {0, {{client, slot % kRanks, {}}}});
      waiting.erase(client);
      closed_.insert(std::exchange(client, ++last_client_));
    } else if (choice == 1) {
      coordinator_.context().set_time(++now_);
      coordinator_.context().ring_alarms();
    } else if (choice < 10) {
      do_a_file_operation(choice == 2);
    } else if (waiting.insert(client).second) {
      coordinator_.on_calls(0, {0, {{client, slot % kRanks, kRequests[pick(kRequests.size())]}}});
    }
    collect();
  }

  void let_every_rank_exit() {
    for (collect(); !file_operations_.empty(); collect()) do_a_file_operation(false);
    for (int rank = 0; rank < kRanks; ++rank) coordinator_.on_rank_exit(rank);
    for (collect(); !file_operations_.empty(); collect()) do_a_file_operation(false);
  }

  std::set<std::int64_t> waiting;

 private:
  int pick(std::size_t end) { return static_cast<int>(random_() % end); }

  void collect() {
    for (const auto& envelope : coordinator_.context().take_envelopes()) {
      if (const auto* file_operation = std::get_if<FileOperation>(&envelope.message))
        file_operations_.push_back(file_operation->round);
      if (const auto* reply = std::get_if<Reply>(&envelope.message)) {
        for (const auto client : reply->clients) CHECK((waiting.erase(client) == 1 || closed_.contains(client)));
      }
    }
  }

  void do_a_file_operation(bool fails) {
    collect();
    if (file_operations_.empty()) return;
    std::swap(file_operations_[pick(file_operations_.size())], file_operations_.back());
    FileOperationDone done{file_operations_.back()};
    file_operations_.pop_back();
    if (fails) done.error = Error{"EIO"};
    coordinator_.context().on_file_operation_done(0, done);
  }

  std::mt19937 random_;
  const JobSpec job_{.output = {.directory = "/out"}};
  const Plan plan_{{{.host = "n0", .workers = kRanks}}, kRanks};
  Coordinator coordinator_{job_, plan_, 0};
  std::array<std::int64_t, std::size_t{2} * kRanks> clients_{};
  std::int64_t last_client_ = 0;
  std::set<std::int64_t> closed_;
  std::vector<std::int64_t> file_operations_;
  Milliseconds now_ = 0;
};

}  // namespace

TEST_CASE("no call is answered twice, and none is left waiting for ranks that have exited") {
  for (unsigned seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    Crowd crowd(seed);
    for (unsigned action = 0; action < seed; ++action) crowd.act();
    crowd.let_every_rank_exit();
    CHECK(crowd.waiting.empty());
  }
}

}  // namespace dlrun
