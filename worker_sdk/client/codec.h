#pragma once

// Applies a codec to every payload of a protocol message, wherever it lies. A null codec does nothing.

#include "common/contracts/protocol.h"
#include "swarmflow/payload.h"

namespace swarmflow::internal {

inline constexpr const char* kCodecKey = "codec";

// Both throw CodecError.
void EncodePayloads(const PayloadCodec* codec, google::protobuf::Message& message);
void DecodePayloads(const PayloadCodec* codec, google::protobuf::Message& message);

}  // namespace swarmflow::internal
