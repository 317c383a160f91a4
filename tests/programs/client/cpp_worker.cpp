// Uses all of the C++ interface as one rank, and exits with 0 if all went as it should.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <dlrun/dlrun.hpp>
#include <thread>

#define CHECK(...) check_at(__VA_ARGS__, #__VA_ARGS__, __LINE__)

namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

void check_at(bool holds, const char* text, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: not true: %s\nlast error: %s\n", line, text, dlrun_error_message());
  _exit(1);
}

template <typename Action>
bool fails(dlrun_status status, std::string_view text, const Action& action) {
  try {
    action();
  } catch (const dlrun::Error& error) {
    return error.status() == status && std::string_view(error.what()).find(text) != std::string_view::npos;
  }
  return false;
}

void put(const std::string& path, const char* text) {
  std::FILE* file = std::fopen(path.c_str(), "w");
  CHECK(file && std::fputs(text, file) >= 0 && std::fclose(file) == 0);
}

void describe(dlrun::Job job) {
  job.heartbeat();
  CHECK(!job.stop_requested() && !job.resume_from() && !job.job_id().empty() && !job.host().empty());
  CHECK(job.rank_dir() == *job.output_dir() + "/ranks/" + std::to_string(job.rank()));
  CHECK(access(job.scratch().c_str(), W_OK) == 0 && job.attempt() == 0);
  std::printf("%d/%d %d/%d %d %d %d %d\n", job.rank(), job.world_size(), job.local_rank(), job.local_world_size(),
              job.node_rank(), job.is_writer(), job.is_node_leader(), job.device().value_or(-9));
}

void files(dlrun::Job job, const std::string& own) {
  job.write_text("text", own + '\0');
  job.write_bytes("old", "x", 1);
  job.barrier("written", 1min);
  job.remove("old");
  auto kept = job.publish(own);
  put(kept.path(), "kept");
  kept.commit();
  CHECK(fails(DLRUN_ERROR_USAGE, "NULL", [&] { kept.commit(); }));
  put(job.publish(own).path(), "");  // The handle is dropped after the write.
  auto aborted = job.publish(own);
  aborted.abort();
  CHECK(fails(DLRUN_ERROR_USAGE, "NUL", [&] { job.remove("text\0.tmp"s); }));
}

void onces(dlrun::Job job, const std::string& own) {
  CHECK(job.once("value", [] { return "a\0b"s; }) == "a\0b"s);
  CHECK(job.once("value", [] { return "again"; }) == "a\0b"s);
  CHECK(job.once("node", [&] { return job.host(); }, {true, "key", 1min}) == job.host());
  try {
    job.once(own, [] { throw std::length_error("too long"); });
    CHECK(false);
  } catch (const std::length_error&) {
    CHECK(fails(DLRUN_ERROR_FAILED, "too long", [&] { job.once(own, [] {}); }));
  }
  job.once(own + "late", [&] {
    CHECK(fails(DLRUN_ERROR_TIMEOUT, "running", [&] { job.once(own + "late", [] {}, {false, "", -1ms}); }));
  });
}

void checkpoints(dlrun::Job job, const std::string& own) {
  auto save = job.checkpoint(1, {{"loss", 0.5}});
  std::thread background([&own, moved = std::move(save)]() mutable {
    put(moved.dir() + "/" + own, "weights");
    moved.set_metric("seconds", 2);
    moved.commit(1min);
  });
  CHECK(job.broadcast("writer", own) == "rank0");
  CHECK(job.broadcast("last", own, job.world_size() - 1, 1min) == "rank" + std::to_string(job.world_size() - 1));
  background.join();

  auto dropped = job.checkpoint(2);
  auto aborted = job.checkpoint(3);
  job.barrier("open");
  if (job.rank() == 0) return aborted.abort("on purpose");
  CHECK(fails(DLRUN_ERROR_FAILED, "on purpose", [&] { aborted.commit(); }));
  CHECK(fails(DLRUN_ERROR_FAILED, "without a commit", [&] { dropped.commit(); }));
}

}  // namespace

int main() {
  const dlrun::Job job = dlrun::current();
  const std::string own = "rank" + std::to_string(job.rank());
  describe(job);
  files(job, own);
  onces(job, own);
  checkpoints(job, own);
  job.barrier("end");
}
