#pragma once

#include <google/protobuf/map.h>

#include <nlohmann/json.hpp>
#include <pqxx/pqxx>

#include <stdexcept>

#include "common/contracts/protocol.h"

namespace swarmflow::history {

// Reads a Protobuf message from a bytea column.
template <class Message, class Field>
Message ParseField(const Field& field) {
  const auto bytes = field.template as<pqxx::bytes>();
  Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw std::runtime_error("the database holds a damaged " + std::string(message.GetTypeName()));
  }
  return message;
}

template <class Message>
std::vector<Message> ParseColumn(const pqxx::result& rows) {
  std::vector<Message> messages;
  for (const auto& row : rows) messages.push_back(ParseField<Message>(row[0]));
  return messages;
}

// Serializes attributes for the `attributes` column. An empty map gives an empty string.
inline std::string AttributesJson(const google::protobuf::Map<std::string, std::string>& attributes) {
  return attributes.empty()
             ? ""
             : nlohmann::json(std::map<std::string, std::string>(attributes.begin(), attributes.end()))
                   .dump();
}

// A value in the `typed_attributes` column.
inline nlohmann::json TypedValueJson(const pb::TypedValue& value) {
  if (value.has_time_ms()) return {{"time_ms", value.time_ms()}};
  return value.has_real() ? nlohmann::json(value.real()) : nlohmann::json(value.integer());
}

inline pb::TypedValue ParseTypedValue(const nlohmann::json& json) {
  pb::TypedValue value;
  if (json.is_object()) {
    value.set_time_ms(json.at("time_ms"));
  } else if (json.is_number_float() || (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX)) {
    value.set_real(json);
  } else {
    value.set_integer(json);
  }
  return value;
}

inline std::string AttributesJson(const google::protobuf::Map<std::string, pb::TypedValue>& attributes) {
  nlohmann::json json;
  for (const auto& [key, value] : attributes) json[key] = TypedValueJson(value);
  return attributes.empty() ? "" : json.dump();
}

}  // namespace swarmflow::history
