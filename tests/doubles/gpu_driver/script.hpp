// What the doubles of NVIDIA's libraries are told, and what they record. tests/support/gpus.py is the other side.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace gpu_driver {

struct Gpu {
  unsigned domain = 0;
  unsigned bus = 0;
  std::string uuid;
  std::string model;
  int cuda_place = 0;  // In "fastest first".
  int status = 0;      // NVML's answer when it is asked for a handle. CUDA sees only those with 0.
  bool mig_enabled = false;
  std::vector<Gpu> mig_instances;
};

std::string path_of(const std::string& name);

// A file for this host wins over the one for all.
std::ifstream open_script(const std::string& name);

// This host's, by address.
std::vector<Gpu>& gpus();

// Logs the event with this process's command line. Then it crashes, hangs or returns the status that the test chose.
int happen(const std::string& event);

}  // namespace gpu_driver
