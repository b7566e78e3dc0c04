#pragma once

#include <memory>

#include "server/api/call_interceptor.h"

namespace grpc {
class Service;
}

namespace swarmflow::server {

// The Engine service of api.proto and the Peers service of internal.proto, answered by whichever engine is
// in the slot.
std::unique_ptr<grpc::Service> MakeApi(const CallInterceptor& interceptor);
std::unique_ptr<grpc::Service> MakePeersApi(EngineSlot& slot, const Access& access);

}  // namespace swarmflow::server
