#include "services/mpi/program/client.hpp"

#include <pmix.h>

namespace dlrun {
namespace {

constexpr const char* kOfferKey = "dlrun.offer";

// The program is about to end, so the value is never freed.
const pmix_value_t& get(const Parent& parent, pmix_proc_t process, pmix_rank_t rank, const char* key,
                        pmix_data_type_t type) {
  process.rank = rank;
  pmix_value_t* value = nullptr;
  parent.check(PMIx_Get(&process, key, nullptr, 0, &value), "PMIx_Get");
  if (value->type != type) parent.check(PMIX_ERR_TYPE_MISMATCH, "PMIx_Get");
  return *value;
}

}  // namespace

void run_client(Parent& parent) {
  auto request = parent.receive();
  if (!request || request->size() != 1) return;
  std::string offer = std::move(request->front());

  pmix_proc_t self{};
  parent.check(PMIx_Init(&self, nullptr, 0), "PMIx_Init");
  const auto size = get(parent, self, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32).data.uint32;
  if (self.rank == 0) {
    pmix_value_t value{};
    value.type = PMIX_BYTE_OBJECT;
    value.data.bo = {offer.data(), offer.size()};
    parent.check(PMIx_Put(PMIX_GLOBAL, kOfferKey, &value), "PMIx_Put");
  }
  parent.check(PMIx_Commit(), "PMIx_Commit");

  const bool yes = true;
  pmix_info_t collect{};
  PMIx_Info_load(&collect, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
  parent.check(PMIx_Fence(nullptr, 0, &collect, 1), "PMIx_Fence");
  if (self.rank != 0) {
    const pmix_byte_object_t bytes = get(parent, self, 0, kOfferKey, PMIX_BYTE_OBJECT).data.bo;
    offer.assign(bytes.bytes, bytes.size);
  }
  // A server may forget what a task has put once that task has gone.
  parent.check(PMIx_Fence(nullptr, 0, nullptr, 0), "PMIx_Fence");
  parent.check(PMIx_Finalize(nullptr, 0), "PMIx_Finalize");
  parent.send({"done", std::to_string(size), offer});
}

}  // namespace dlrun
