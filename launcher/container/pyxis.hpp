// Pyxis is a plug-in of Slurm's, which starts each task of a step in an Enroot container.
#pragma once

#include <string>
#include <vector>

#include "container/plan.hpp"

namespace dlrun {

// Asks srun, so it blocks.
bool has_pyxis(const Environment& environment);

// Whether it is an image of a kind that only Apptainer runs.
bool is_apptainers_image(const std::string& image);

// srun's options for the plan, whose paths must be the same on this host as on the nodes.
Result<std::vector<std::string>> pyxis_options(const ContainerPlan& plan, const Environment& environment,
                                               const std::vector<std::string>& places);

// Enroot shows a container no GPU unless the image or srun's variables ask for some.
void ask_enroot_for_gpus(Environment& srun_environment);

}  // namespace dlrun
