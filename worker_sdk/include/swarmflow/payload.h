#pragma once

// How values cross process boundaries. A Protobuf message is stored in its wire format, Bytes as they
// are, and anything else as JSON, through nlohmann/json's to_json and from_json. A value arrives as it was
// sent, or is refused by name.

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <nlohmann/json.hpp>

// nlohmann/json 3.12 writes std::optional and cannot read it. A program's own conversion takes precedence.
NLOHMANN_JSON_NAMESPACE_BEGIN
namespace detail {
template <class Json, class Optional>
  requires is_basic_json<Json>::value && std::same_as<Optional, std::optional<typename Optional::value_type>>
void from_json(const Json& json, Optional& value) {  // NOLINT(readability-identifier-naming)
  value = json.is_null() ? Optional() : Optional(json.template get<typename Optional::value_type>());
}
}  // namespace detail
NLOHMANN_JSON_NAMESPACE_END

namespace swarmflow {

struct Payload {
  enum class Encoding : std::uint8_t { kJson, kProtobuf, kBytes };

  Encoding encoding = Encoding::kJson;
  std::string data{};  // Empty JSON stands for null.
  // Set if a person wrote the payload, in which case Decode refuses keys that the type lacks. Between
  // programs, fields may come and go.
  bool handwritten = false;
  // Stored beside the data, and not hidden by a codec. At most 8 KiB in all.
  std::map<std::string, std::string> metadata{};

  bool operator==(const Payload& other) const { return encoding == other.encoding && data == other.data; }
};

struct Bytes {
  std::string data{};

  bool operator==(const Bytes&) const = default;
};

// A payload does not hold a value of the type that was asked for.
class DecodeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A value has no form in a payload: a number that is not finite, or text that is not UTF-8.
class EncodeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A payload was written through a codec, and this program lacks it or cannot undo it. Unlike a DecodeError,
// it says nothing about the value, so a workflow drops no signal for it, and waits for a worker that can read
// it.
class CodecError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Transforms each payload as it leaves the program, and back as it arrives, so that the servers never see it
// plain. Give it to ClientOptions::codec. It is called from several threads at once.
class PayloadCodec {
 public:
  virtual ~PayloadCodec() = default;

  // Recorded in each payload's metadata as "codec". A payload without that key is read as it is.
  [[nodiscard]] virtual std::string Name() const = 0;
  // These two change the payload's data, and may use other keys of its metadata.
  virtual void Encode(Payload& payload) const = 0;
  virtual void Decode(Payload& payload) const = 0;
};

namespace internal {

template <class T>
concept ProtobufMessage = requires(T message, const std::string& bytes) {
  { message.SerializeAsString() } -> std::same_as<std::string>;
  message.ParseFromString(bytes);
};

void ExpectPlain(const Payload& payload);
void ExpectEncoding(const Payload& payload, Payload::Encoding expected);
nlohmann::json ParseJson(const Payload& payload);
std::string DumpJson(const nlohmann::json& value);

// Reads JSON as some type, and writes that again.
using RoundTrip = std::function<nlohmann::json(const nlohmann::json&)>;
// `kept` is the round trip of `sent`. Throws DecodeError if reading has changed a value without saying so.
void ExpectExact(const nlohmann::json& sent, const nlohmann::json& kept, bool handwritten,
                 const RoundTrip& round_trip);

template <class T>
T DecodeJson(const Payload& payload) {
  const nlohmann::json sent = ParseJson(payload);
  T value = sent.get<T>();
  if constexpr (std::constructible_from<nlohmann::json, const T&> && !std::same_as<T, nlohmann::json> &&
                !std::same_as<T, std::string>) {
    ExpectExact(sent, nlohmann::json(value), payload.handwritten,
                [](const nlohmann::json& other) { return nlohmann::json(other.get<T>()); });
  }
  return value;
}

}  // namespace internal

// Throws EncodeError.
template <class T>
Payload Encode(const T& value) {
  if constexpr (std::same_as<T, Payload>) {
    return value;
  } else if constexpr (std::same_as<T, Bytes>) {
    return {Payload::Encoding::kBytes, value.data};
  } else if constexpr (internal::ProtobufMessage<T>) {
    return {Payload::Encoding::kProtobuf, value.SerializeAsString()};
  } else {
    return {Payload::Encoding::kJson, internal::DumpJson(nlohmann::json(value))};
  }
}

// Throws DecodeError or CodecError. Decoding as void ignores the payload.
template <class T>
T Decode([[maybe_unused]] const Payload& payload) {
  if constexpr (!std::is_void_v<T> && !std::same_as<T, Payload>) internal::ExpectPlain(payload);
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
      return internal::DecodeJson<T>(payload);
    } catch (const nlohmann::json::exception& error) {
      throw DecodeError(std::string("the payload is not of the expected type: ") + error.what());
    }
  }
}

namespace internal {

// Encodes a result, and checks that it parses: Protobuf writes text that is not UTF-8, but refuses
// to read it.
template <class T>
Payload EncodeReadable(const T& value) {
  Payload payload = Encode(value);
  if constexpr (ProtobufMessage<T>) {
    if (!T().ParseFromString(payload.data))
      throw EncodeError("a string in the " + std::string(value.GetTypeName()) + " is not UTF-8");
  }
  return payload;
}

}  // namespace internal
}  // namespace swarmflow
