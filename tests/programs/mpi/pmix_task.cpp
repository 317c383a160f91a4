// Asks of the PMIx server what Open MPI's start does not: large values, and a fence of only the even ranks.

#include <pmix.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

void check(pmix_status_t status) {
  if (status == PMIX_SUCCESS) return;
  std::fprintf(stderr, "%s\n", PMIx_Error_string(status));
  std::exit(1);
}

// Noise, which libpmix cannot compress.
std::string value_of(pmix_rank_t rank) {
  std::string bytes(700'000, '\0');
  std::uint64_t state = rank;
  for (char& byte : bytes) {
    state = state * 6364136223846793005U + 1;
    byte = static_cast<char>(state >> 56U);
  }
  return bytes;
}

pmix_info_t flag(const char* key) {
  const bool yes = true;
  pmix_info_t attribute{};
  PMIx_Info_load(&attribute, key, &yes, PMIX_BOOL);
  return attribute;
}

// It does not let the server fetch what the fence failed to bring.
bool has_value_of(const pmix_proc_t& process) {
  const pmix_info_t at_once = flag(PMIX_IMMEDIATE);
  pmix_value_t* value = nullptr;
  check(PMIx_Get(&process, "noise", &at_once, 1, &value));
  return std::string(value->data.bo.bytes, value->data.bo.size) == value_of(process.rank);
}

}  // namespace

int main() {
  pmix_proc_t self{};
  check(PMIx_Init(&self, nullptr, 0));
  pmix_proc_t other = self;
  other.rank = PMIX_RANK_WILDCARD;
  pmix_value_t* size = nullptr;
  check(PMIx_Get(&other, PMIX_JOB_SIZE, nullptr, 0, &size));

  if (self.rank % 2 == 0) {
    std::string own = value_of(self.rank);
    pmix_value_t value{};
    value.type = PMIX_BYTE_OBJECT;
    value.data.bo = {own.data(), own.size()};
    check(PMIx_Put(PMIX_GLOBAL, "noise", &value));
    check(PMIx_Commit());

    std::vector<pmix_proc_t> even;
    for (other.rank = 0; other.rank < size->data.uint32; other.rank += 2) even.push_back(other);
    const pmix_info_t collect = flag(PMIX_COLLECT_DATA);
    check(PMIx_Fence(even.data(), even.size(), &collect, 1));
    for (const pmix_proc_t& process : even) {
      if (has_value_of(process)) std::printf("%u has %u\n", self.rank, process.rank);
    }
  }
  check(PMIx_Fence(nullptr, 0, nullptr, 0));
  check(PMIx_Finalize(nullptr, 0));
}
