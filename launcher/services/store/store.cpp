#include "services/services.hpp"

namespace dlrun {

std::unique_ptr<Service> start_store(const Venue&, Descriptor) { return nullptr; }

}  // namespace dlrun
