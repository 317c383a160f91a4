#include <nlohmann/json.hpp>

#include "cli/plan_view.hpp"
#include "variables/ranks.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json describe_rank(const Seat& seat, Via way, const Environment& base) {
  Json variables = rank_variables(seat, base);
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (!variables.contains(name)) variables[name] = nullptr;
  }
  const bool in_scratch = seat.job.streams.log_directory.empty() && seat.job.torchrun.logs.directory.empty();
  if (in_scratch) variables["TORCHELASTIC_ERROR_FILE"] = nullptr;
  const RankBinding binding = seat.binding();
  return {{"rank", seat.rank()},
          {"local_rank", seat.local_rank},
          {"node_rank", seat.node.node_rank},
          {"host", seat.node.host.empty() ? Json() : Json(seat.node.host)},
          {"via", name_of(way)},
          {"gpu", or_null(seat.node.gpu_of(seat.local_rank))},
          {"cpus", binding.cpus.empty() ? Json() : Json(binding.cpus)},
          {"numa_node", binding.numa_node < 0 ? Json() : Json(binding.numa_node)},
          {"nic", binding.nic.empty() ? Json() : Json(binding.nic)},
          {"env", std::move(variables)}};
}

}  // namespace

// One rank a line, so that a large job needs no large document in memory and grep is of some use.
void write_preview_as_json(const Launch& launch, const Preview& preview, const TextSink& write) {
  const Plan& plan = preview.plan;
  const JobSpec& job = launch.settings.job;
  Environment base = job.forwarded;
  base.insert(job.overrides.begin(), job.overrides.end());
  const World world = world_of(plan);

  std::string text = dump({{"version", 1},
                           {"source", launch.source},
                           {"world_size", plan.world_size},
                           {"provisional", plan.provisional},
                           {"writer_rank", job.output.writer_rank},
                           {"output_dir", job.output.directory.empty() ? Json() : Json(job.output.directory)},
                           {"preload", job.program.preloaded_modules},
                           {"audit_writes", job.guards.audits},
                           {"writer_only", writer_only_patterns(job)},
                           {"end_time", or_null(launch.end_time)}});
  text.pop_back();
  write(text + ",\"ranks\":[");
  for (const auto& node : plan.nodes) {
    const Hardware hardware = preview.hardware[node.node_rank].value_or(Hardware());
    for (int local_rank = 0; local_rank < node.workers; ++local_rank) {
      write(node.first_rank + local_rank == 0 ? "\n" : ",\n");
      write(dump(describe_rank({job, world, node, hardware, local_rank}, launch.ways[node.agent], base)));
    }
  }
  write("\n]}\n");
}

}  // namespace dlrun
