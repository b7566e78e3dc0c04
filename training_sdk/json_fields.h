#pragma once

// Writes a struct to JSON and reads it back from one list of its fields. A missing field keeps its
// default, so a field can be added without breaking what is stored.

#include <cmath>
#include <optional>

#include <nlohmann/json.hpp>

namespace swarmflow::training {

struct FieldWriter {
  template <class T>
  void operator()(const char* name, const T& value) const {
    json[name] = value;
  }
  template <class T>
  void operator()(const char* name, const std::optional<T>& value) const {
    json[name] = value ? nlohmann::json(*value) : nlohmann::json();
  }
  // A figure that is not finite has no value in JSON.
  void operator()(const char* name, const std::optional<double>& value) const {
    json[name] = value && std::isfinite(*value) ? nlohmann::json(*value) : nlohmann::json();
  }

  nlohmann::json& json;
};

struct FieldReader {
  template <class T>
  void operator()(const char* name, T& value) const {
    if (json.contains(name)) json[name].get_to(value);
  }
  template <class T>
  void operator()(const char* name, std::optional<T>& value) const {
    if (json.contains(name) && !json[name].is_null()) value = json[name].template get<T>();
  }

  const nlohmann::json& json;
};

}  // namespace swarmflow::training
