#pragma once

#include <google/protobuf/map.h>

#include <nlohmann/json.hpp>
#include <pqxx/pqxx>

#include <stdexcept>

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

}  // namespace swarmflow::history
