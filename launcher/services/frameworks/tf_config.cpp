#include "services/services.hpp"

namespace dlrun {

std::unique_ptr<Service> start_tf_config(const Venue&) { return nullptr; }

}  // namespace dlrun
