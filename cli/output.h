#pragma once

// Results go to standard output, as text for people or as one line of JSON. Users' text is escaped in both.

#include <string>
#include <vector>

#include "swarmflow/client.h"

namespace swarmflow::cli {

using OrderedJson = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

// The flags that every command takes.
struct Globals {
  ClientOptions client{.patience = std::chrono::seconds(3)};
  std::string output = "text";

  [[nodiscard]] Client Connect() const { return Client(client); }

  // Prints whichever was asked for. Rows are aligned in columns.
  void Print(const OrderedJson& json, const Rows& rows) const;
  [[nodiscard]] bool WantsJson() const { return output == "json"; }
};

std::string JsonText(const OrderedJson& json);

// A JSON payload as itself, and any other as a note of its kind and size.
OrderedJson ShowPayload(const Payload& payload);

}  // namespace swarmflow::cli
