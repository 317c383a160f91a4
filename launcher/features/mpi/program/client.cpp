#include "features/mpi/program/client.hpp"

#include <pmix.h>

#include "features/mpi/program/libpmix.hpp"

namespace dlrun {
namespace {

constexpr const char* kRequestKey = "dlrun.request";
constexpr const char* kAnswerKey = "dlrun.answer";

// The program is about to end, so the value is never freed.
const pmix_value_t& get(const Parent& parent, pmix_proc_t process, pmix_rank_t rank, const char* key,
                        pmix_data_type_t type) {
  process.rank = rank;
  pmix_value_t* value = nullptr;
  parent.check(DLRUN_PMIX(PMIx_Get)(&process, key, nullptr, 0, &value), "PMIx_Get");
  if (value->type != type) parent.check(PMIX_ERR_TYPE_MISMATCH, "PMIx_Get");
  return *value;
}

std::string get_bytes(const Parent& parent, const pmix_proc_t& self, pmix_rank_t rank, const char* key) {
  const pmix_byte_object_t bytes = get(parent, self, rank, key, PMIX_BYTE_OBJECT).data.bo;
  return {bytes.bytes, bytes.size};
}

void put(const Parent& parent, const char* key, std::string bytes) {
  pmix_value_t value{};
  value.type = PMIX_BYTE_OBJECT;
  value.data.bo = {bytes.data(), bytes.size()};
  parent.check(DLRUN_PMIX(PMIx_Put)(PMIX_GLOBAL, key, &value), "PMIx_Put");
}

void exchange(const Parent& parent) {
  parent.check(DLRUN_PMIX(PMIx_Commit)(), "PMIx_Commit");
  const bool yes = true;
  pmix_info_t collect{};
  DLRUN_PMIX(PMIx_Info_load)(&collect, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
  parent.check(DLRUN_PMIX(PMIx_Fence)(nullptr, 0, &collect, 1), "PMIx_Fence");
}

}  // namespace

void run_client(Parent& parent) {
  const auto request = parent.receive();
  if (!request || request->size() != 1) return;

  pmix_proc_t self{};
  parent.check(DLRUN_PMIX(PMIx_Init)(&self, nullptr, 0), "PMIx_Init");
  put(parent, kRequestKey, request->front());
  exchange(parent);

  std::string answer;
  if (self.rank == 0) {
    const auto size = get(parent, self, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32).data.uint32;
    Fields requests = *request;
    for (pmix_rank_t rank = 1; rank < size; ++rank) requests.push_back(get_bytes(parent, self, rank, kRequestKey));
    parent.send({"gathered", encode_fields(requests)});
    const auto received = parent.receive();
    if (!received || received->size() != 1) return;
    answer = received->front();
    put(parent, kAnswerKey, answer);
  }
  exchange(parent);
  if (self.rank != 0) answer = get_bytes(parent, self, 0, kAnswerKey);
  // A server may forget what a task has put once that task has gone.
  parent.check(DLRUN_PMIX(PMIx_Fence)(nullptr, 0, nullptr, 0), "PMIx_Fence");
  parent.check(DLRUN_PMIX(PMIx_Finalize)(nullptr, 0), "PMIx_Finalize");
  parent.send({"done", answer});
}

}  // namespace dlrun
