#include "script.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace gpu_driver {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<Gpu> read_gpus() {
  std::vector<Gpu> found;
  auto file = open_script("gpus");
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    Gpu& gpu = found.emplace_back();
    words >> gpu.domain >> gpu.bus >> gpu.uuid >> gpu.model >> gpu.cuda_place >> gpu.status >> gpu.mig_enabled;
    for (std::string uuid; words >> uuid;) gpu.mig_instances.push_back({gpu.domain, gpu.bus, uuid, gpu.model});
  }
  return found;
}

}  // namespace

std::string path_of(const std::string& name) {
  const char* folder = std::getenv("GPU_DRIVER_FOLDER");
  return folder == nullptr ? "" : folder + ("/" + name);
}

std::ifstream open_script(const std::string& name) {
  std::ifstream own(path_of(name + "@" + host_name()));
  return own ? std::move(own) : std::ifstream(path_of(name));
}

std::vector<Gpu>& gpus() {
  static std::vector<Gpu> all = read_gpus();
  return all;
}

int happen(const std::string& event) {
  std::string command;
  std::getline(std::ifstream("/proc/self/cmdline"), command);
  std::replace(command.begin(), command.end(), '\0', ' ');
  std::ofstream(path_of("log@" + host_name()), std::ios::app) << event + " " + command + "\n";

  std::string fault = "0";
  open_script(event) >> fault;
  if (fault == "crash") {
    signal(SIGSEGV, SIG_DFL);  // Or a sanitizer would report it.
    raise(SIGSEGV);
  }
  if (fault != "hang") return std::stoi(fault);
  sigset_t all;
  sigfillset(&all);
  for (;;) sigsuspend(&all);
}

}  // namespace gpu_driver
