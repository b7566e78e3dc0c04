#pragma once

#include <memory>

#include "server/access.h"
#include "server/admission.h"
#include "server/engine_slot.h"

namespace grpc {
class Service;
}

namespace swarmflow::server {

// The Engine service of api.proto and the Peers service of internal.proto, answered by whichever engine is
// in `slot`.
std::unique_ptr<grpc::Service> MakeApi(EngineSlot& slot, const Access& access, Admission& admission);
std::unique_ptr<grpc::Service> MakePeersApi(EngineSlot& slot, const Access& access);

}  // namespace swarmflow::server
