#pragma once

#include <grpcpp/grpcpp.h>

#include "server/engine_slot.h"

namespace swarmflow::server {

// Serves one Work call, as a link to matching. The result frees itself when the call ends.
grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* ServeWorker(EngineSlot& slot,
                                                                   grpc::CallbackServerContext& context);

}  // namespace swarmflow::server
