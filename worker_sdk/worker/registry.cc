#include "swarmflow/registry.h"

namespace swarmflow {
namespace {

template <class Map>
void AddFunction(Map& functions, std::string_view name, typename Map::mapped_type function,
                 bool may_replace) {
  if (!may_replace && functions.contains(name))
    throw std::invalid_argument(std::format("'{}' is registered twice", name));
  functions[std::string(name)] = std::move(function);
}

}  // namespace

void Registry::AddWorkflow(std::string_view name, internal::WorkflowFunction function) {
  AddFunction(functions_.workflows, name, std::move(function), later_replaces_);
}

void Registry::PinWorkflow(std::string_view name) {
  const auto function = functions_.workflows.find(name);
  if (function == functions_.workflows.end())
    throw std::invalid_argument(std::format("register workflow '{}' before pinning it", name));
  function->second.pinned = true;
}

void Registry::AddActivity(std::string_view name, internal::ActivityFunction function) {
  AddFunction(functions_.activities, name, std::move(function), later_replaces_);
}

}  // namespace swarmflow
