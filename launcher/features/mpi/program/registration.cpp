#include "features/mpi/program/registration.hpp"

#include <pmix.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "features/mpi/program/libpmix.hpp"

namespace dlrun {
namespace {

// The library may refer to them for as long as it runs, so they are never freed.
class Attributes {
 public:
  void add(const char* key, const void* value, pmix_data_type_t type) {
    DLRUN_PMIX(PMIx_Info_load)(&items_.emplace_back(), key, value, type);
  }
  void add_text(const char* key, const std::string& text) { add(key, text.c_str(), PMIX_STRING); }
  void add_count(const char* key, std::uint32_t count) { add(key, &count, PMIX_UINT32); }
  void add_flag(const char* key, bool flag) { add(key, &flag, PMIX_BOOL); }

  pmix_info_t* data() { return items_.data(); }
  std::size_t size() const { return items_.size(); }

 private:
  std::vector<pmix_info_t> items_;
};

// "0,1;2,3".
std::string ranks_by_node(const Layout& layout) {
  std::string text = "0";
  for (int rank = 1; rank < layout.size(); ++rank) {
    text += layout.node_of(rank) == layout.node_of(rank - 1) ? ',' : ';';
    text += std::to_string(rank);
  }
  return text;
}

void initialise(const Layout& layout, pmix_server_module_t& upcalls, const Parent& parent) {
  // These match the variables that the agent has given to the ranks.
  setenv("PMIX_MCA_gds", "hash", 1);
  setenv("PMIX_MCA_psec", "native", 1);
  // hwloc's plugins look for displays and OpenCL devices, which is slow and tells MPI nothing.
  setenv("HWLOC_PLUGINS_PATH", "", 1);

  Attributes attributes;
  const auto rank = static_cast<pmix_rank_t>(layout.node);
  attributes.add_text(PMIX_SERVER_NSPACE, "dlrun");
  attributes.add(PMIX_SERVER_RANK, &rank, PMIX_PROC_RANK);
  attributes.add_text(PMIX_HOSTNAME, std::string(split(layout.hosts, ',').at(layout.node)));
  attributes.add_flag(PMIX_HOSTNAME_KEEP_FQDN, true);
  attributes.add_count(PMIX_NODEID, layout.node);
  attributes.add_text(PMIX_SERVER_TMPDIR, layout.folder);
  attributes.add_text(PMIX_SYSTEM_TMPDIR, layout.folder);
  parent.check(DLRUN_PMIX(PMIx_server_init)(&upcalls, attributes.data(), attributes.size()), "PMIx_server_init");
}

// The library derives each rank's place from the two maps.
void register_job(const Layout& layout, const pmix_proc_t& job, const Parent& parent) {
  char* node_map = nullptr;
  char* rank_map = nullptr;
  parent.check(DLRUN_PMIX(PMIx_generate_regex)(layout.hosts.c_str(), &node_map), "PMIx_generate_regex");
  parent.check(DLRUN_PMIX(PMIx_generate_ppn)(ranks_by_node(layout).c_str(), &rank_map), "PMIx_generate_ppn");

  Attributes attributes;
  attributes.add_text(PMIX_JOBID, layout.name);
  for (const char* key : {PMIX_UNIV_SIZE, PMIX_JOB_SIZE, PMIX_MAX_PROCS}) attributes.add_count(key, layout.size());
  attributes.add_count(PMIX_JOB_NUM_APPS, 1);
  attributes.add_count(PMIX_APPNUM, 0);
  attributes.add(PMIX_NODE_MAP, node_map, PMIX_REGEX);
  attributes.add(PMIX_PROC_MAP, rank_map, PMIX_REGEX);
  attributes.add_text(PMIX_TMPDIR, layout.folder);
  attributes.add_text(PMIX_NSDIR, layout.folder);
  attributes.add_flag(PMIX_TDIR_RMCLEAN, true);
  parent.check(DLRUN_PMIX(PMIx_server_register_nspace)(job.nspace, layout.workers_on(layout.node), attributes.data(),
                                                       attributes.size(), nullptr, nullptr),
               "PMIx_server_register_nspace");
}

}  // namespace

Layout::Layout(const Fields& serve)
    : name(serve.at(1)), node(std::stoi(serve.at(2))), hosts(serve.at(3)), first_ranks{0}, folder(serve.at(5)) {
  for (const std::string_view workers : split(serve[4], ','))
    first_ranks.push_back(first_ranks.back() + std::stoi(std::string(workers)));
}

int Layout::node_of(int rank) const {
  return static_cast<int>(std::upper_bound(first_ranks.begin(), first_ranks.end(), rank) - first_ranks.begin()) - 1;
}

void start_library(const Layout& layout, pmix_server_module_t& upcalls, const Parent& parent) {
  initialise(layout, upcalls, parent);
  pmix_proc_t process{};
  layout.name.copy(process.nspace, PMIX_MAX_NSLEN);
  register_job(layout, process, parent);
  for (int rank = layout.first_ranks[layout.node]; rank < layout.first_ranks[layout.node + 1]; ++rank) {
    process.rank = rank;
    parent.check(DLRUN_PMIX(PMIx_server_register_client)(&process, geteuid(), getegid(), nullptr, nullptr, nullptr),
                 "PMIx_server_register_client");
  }
}

}  // namespace dlrun
