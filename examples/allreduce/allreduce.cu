// All-reduces a buffer over every GPU of the job, checks the sums and prints the bus bandwidth:
//
//     dlrun -N2 -g4 build/allreduce [MEBIBYTES]

#include <cuda_runtime.h>
#include <dlrun/nccl.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int kWarmUps = 3;
constexpr int kRepeats = 10;

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "allreduce: %s\n", message);
  std::exit(1);
}

void check(cudaError_t error) {
  if (error != cudaSuccess) fail(cudaGetErrorString(error));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) fail(ncclGetErrorString(result));
}

void check(dlrun_status status) {
  if (status != DLRUN_OK) fail(dlrun_error_message());
}

// Small whole numbers, whose sum in floats is exact in any order.
float term(int rank, size_t index) { return static_cast<float>(1 + rank % 13 + index % 31); }

size_t count_wrong(const std::vector<float>& sums, int ranks) {
  float of_ranks = 0;
  for (int rank = 0; rank < ranks; ++rank) of_ranks += term(rank, 0);
  size_t wrong = 0;
  for (size_t index = 0; index < sums.size(); ++index) wrong += sums[index] != of_ranks + index % 31 * ranks;
  return wrong;
}

// Replaces `values` by their sums over the ranks, and returns the seconds that one all-reduce takes.
double all_reduce(std::vector<float>& values, ncclComm_t comm) {
  const size_t bytes = values.size() * sizeof(float);
  float* terms = nullptr;
  float* sums = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  check(cudaMalloc(&terms, bytes));
  check(cudaMalloc(&sums, bytes));
  check(cudaStreamCreate(&stream));
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&end));

  check(cudaMemcpyAsync(terms, values.data(), bytes, cudaMemcpyHostToDevice, stream));
  for (int pass = 0; pass < kWarmUps + kRepeats; ++pass) {
    if (pass == kWarmUps) check(cudaEventRecord(start, stream));
    check(ncclAllReduce(terms, sums, values.size(), ncclFloat, ncclSum, comm, stream));
  }
  check(cudaEventRecord(end, stream));
  check(cudaMemcpyAsync(values.data(), sums, bytes, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));

  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start, end));
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(end));
  check(cudaStreamDestroy(stream));
  check(cudaFree(terms));
  check(cudaFree(sums));
  return milliseconds / 1e3 / kRepeats;
}

}  // namespace

int main(int argc, char** argv) {
  char* rest = nullptr;
  const long mebibytes = argc > 1 ? std::strtol(argv[1], &rest, 10) : 64;
  if (argc > 2 || (rest && *rest) || mebibytes < 1 || mebibytes > 65536)
    fail("usage: allreduce [MEBIBYTES, 1 to 65536]");

  dlrun_job* job = nullptr;
  ncclComm_t comm = nullptr;
  check(dlrun_current(&job));
  check(dlrun_nccl_comm_init(job, &comm));
  const int rank = dlrun_rank(job);
  const int ranks = dlrun_world_size(job);

  const size_t bytes = static_cast<size_t>(mebibytes) << 20;
  std::vector<float> values(bytes / sizeof(float));
  for (size_t index = 0; index < values.size(); ++index) values[index] = term(rank, index);
  const double seconds = all_reduce(values, comm);
  check(ncclCommDestroy(comm));

  if (const size_t wrong = count_wrong(values, ranks)) {
    std::fprintf(stderr, "allreduce: rank %d on %s: %zu of %zu sums are wrong\n", rank, dlrun_host(job), wrong,
                 values.size());
    return 1;
  }
  check(dlrun_barrier(job, "sums checked", DLRUN_NO_TIMEOUT));
  if (rank == 0) {
    // In an all-reduce each rank sends 2(n-1)/n of the buffer, so the bus figure compares with a link's speed.
    const double rate = bytes / seconds / 1e9;
    std::printf(
        "sums are right on %d rank%s: %ld MiB in %.3f ms, algorithm bandwidth %.2f GB/s, bus bandwidth %.2f GB/s\n",
        ranks, ranks == 1 ? "" : "s", mebibytes, seconds * 1e3, rate, rate * 2 * (ranks - 1) / ranks);
  }
  return 0;
}
