#include "services/services.hpp"

namespace dlrun {

std::unique_ptr<Service> start_pmix(const Venue&) { return nullptr; }

}  // namespace dlrun
