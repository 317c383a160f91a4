#include "services/services.hpp"

namespace dlrun {

std::unique_ptr<Service> start_pmi(const Venue&) { return nullptr; }

}  // namespace dlrun
