#pragma once

// How values cross process boundaries. A Protobuf message is stored in its wire format, Bytes as they
// are, and anything else as JSON, through nlohmann/json's to_json and from_json.

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <nlohmann/json.hpp>

namespace swarmflow {

struct Payload {
  enum class Encoding : std::uint8_t { kJson, kProtobuf, kBytes };

  Encoding encoding = Encoding::kJson;
  std::string data;  // Empty JSON stands for null.

  bool operator==(const Payload&) const = default;
};

struct Bytes {
  std::string data;

  bool operator==(const Bytes&) const = default;
};

// A payload does not hold a value of the type that was asked for.
class DecodeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace internal {

template <class T>
concept ProtobufMessage = requires(T message, const std::string& bytes) {
  { message.SerializeAsString() } -> std::same_as<std::string>;
  message.ParseFromString(bytes);
};

void ExpectEncoding(const Payload& payload, Payload::Encoding expected);
nlohmann::json ParseJson(const Payload& payload);

}  // namespace internal

template <class T>
Payload Encode(const T& value) {
  if constexpr (std::same_as<T, Payload>) {
    return value;
  } else if constexpr (std::same_as<T, Bytes>) {
    return {Payload::Encoding::kBytes, value.data};
  } else if constexpr (internal::ProtobufMessage<T>) {
    return {Payload::Encoding::kProtobuf, value.SerializeAsString()};
  } else {
    return {Payload::Encoding::kJson, nlohmann::json(value).dump()};
  }
}

// Throws DecodeError. Decoding as void ignores the payload.
template <class T>
T Decode(const Payload& payload) {
  if constexpr (std::is_void_v<T>) {
    return;
  } else if constexpr (std::same_as<T, Payload>) {
    return payload;
  } else if constexpr (std::same_as<T, Bytes>) {
    return {payload.data};
  } else if constexpr (internal::ProtobufMessage<T>) {
    internal::ExpectEncoding(payload, Payload::Encoding::kProtobuf);
    T message;
    if (!message.ParseFromString(payload.data))
      throw DecodeError("the payload is not a " + std::string(message.GetTypeName()));
    return message;
  } else {
    try {
      return internal::ParseJson(payload).template get<T>();
    } catch (const nlohmann::json::exception& error) {
      throw DecodeError(std::string("the payload is not of the expected type: ") + error.what());
    }
  }
}

namespace internal {

// Calls `function` and encodes what it returns, if anything.
template <class Result, class Function>
Payload EncodeCall(Function function) {
  if constexpr (std::is_void_v<Result>) {
    function();
    return {};
  } else {
    return Encode<Result>(function());
  }
}

}  // namespace internal
}  // namespace swarmflow
