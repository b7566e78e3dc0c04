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
  // Makes a client whose waits outlast restarts of the server. Use it once the server has answered a call.
  [[nodiscard]] Client ConnectPatiently() const {
    ClientOptions options = client;
    options.patience = std::chrono::years(1);
    return Client(options);
  }

  // Prints `json` or `rows`, whichever --output asked for. Rows are aligned in columns.
  void Print(const OrderedJson& json, const Rows& rows) const;
  [[nodiscard]] bool WantsJson() const { return output == "json"; }
};

// Longer text is cut in tables. JSON output is whole.
inline constexpr std::size_t kMaxCell = 200;

// Writes a line to standard error.
void Tell(std::string_view text);
// Quoted if a shell would need it.
std::string ShellWord(std::string_view text);

// "2030-01-31 12:00:00", in the local time zone.
std::string ShowTime(TimePoint time);
// "3m05s ago" or "in 2h10m"
std::string ShowDistance(TimePoint time);
inline std::string ShowTimeAndDistance(TimePoint time) {
  return ShowTime(time) + " (" + ShowDistance(time) + ")";
}
OrderedJson TimeOrNull(std::optional<TimePoint> time);
inline OrderedJson TextOrNull(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}
// "key=value, key=value"
std::string ShowPairs(const std::map<std::string, std::string>& pairs);

// Formats JSON for a table row. The result is not escaped, because Print escapes rows.
std::string Readable(const OrderedJson& json);
// Serializes JSON using only ASCII.
std::string JsonText(const OrderedJson& json);

// A JSON payload as itself, and any other as a note of its kind and size.
OrderedJson ShowPayload(const Payload& payload);

}  // namespace swarmflow::cli
