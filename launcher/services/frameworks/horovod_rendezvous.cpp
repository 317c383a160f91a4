#include "services/services.hpp"

namespace dlrun {

std::unique_ptr<Service> start_horovod_rendezvous(const Venue&, Descriptor) { return nullptr; }

}  // namespace dlrun
