// The worker of the coordinator's rows: coordination barrier|commit|fsync|fill COUNT. The writer prints the time.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <dlrun/dlrun.hpp>

namespace {

constexpr std::size_t kShardSize = 128'000'000;

template <typename FileTask>
void print_time(const dlrun::Job& job, double units_per_second, FileTask work) {
  job.barrier("start");
  const auto started = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
  if (job.is_writer()) std::printf("%f\n", elapsed.count() * units_per_second);
}

void write_file(const std::string& path, const std::string& content, bool durable) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0644);
  const bool written = file >= 0 && write(file, content.data(), content.size()) == std::ssize(content);
  if (!written || (durable && fsync(file) != 0) || close(file) != 0) throw std::runtime_error("cannot write " + path);
}

void time_barriers(const dlrun::Job& job) {
  constexpr int kRounds = 5000;
  print_time(job, 1e6 / kRounds, [&] {
    for (int round = 0; round < kRounds; ++round) job.barrier("round");
  });
}

// Both ways are timed until the last rank's shard is durable. Then the files go, so that each sample starts alike.
void time_save(const dlrun::Job& job, bool coordinated) {
  const std::string shard(kShardSize, 'x');
  const std::string name = "/shard" + std::to_string(job.rank());
  std::string folder = job.output_dir().value();
  print_time(job, 1e3, [&] {
    if (!coordinated) {
      write_file(folder + name, shard, true);
      return job.barrier("end");
    }
    auto checkpoint = job.checkpoint(1);
    folder = checkpoint.dir();
    write_file(folder + name, shard, false);
    checkpoint.commit();
  });
  unlink((folder + name).c_str());
  job.barrier("removed");
  if (coordinated && job.is_writer()) {
    unlink((folder + "/dlrun-manifest.json").c_str());
    rmdir(folder.c_str());
  }
  sync();
}

void fill(const dlrun::Job& job, int count) {
  for (int step = 0; step < count; ++step) {
    auto checkpoint = job.checkpoint(step, {{"loss", 1.0 / (step + 1)}});
    write_file(checkpoint.dir() + "/shard", "x", false);
    checkpoint.commit();
  }
}

}  // namespace

int main(int count, char** arguments) {
  const auto job = dlrun::current();
  const std::string mode = count > 1 ? arguments[1] : "";
  if (mode == "barrier") {
    time_barriers(job);
  } else if (mode == "fill" && count > 2) {
    fill(job, std::stoi(arguments[2]));
  } else {
    time_save(job, mode == "commit");
  }
}
