#pragma once

#include <memory>

#include "server/engine_slot.h"

namespace grpc {
class Service;
}

namespace swarmflow::server {

// The Engine service of api.proto, answered by whichever engine is in `slot`.
std::unique_ptr<grpc::Service> MakeApi(EngineSlot& slot);

}  // namespace swarmflow::server
