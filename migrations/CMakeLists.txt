file(GLOB files CONFIGURE_DEPENDS [0-9][0-9][0-9]_*.sql)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file ${files})
  file(READ ${file} sql)
  string(APPEND literals "R\"sql(${sql})sql\",\n")
endforeach()
file(CONFIGURE OUTPUT migrations.cc @ONLY CONTENT [[
#include "migrations/migrations.h"

std::span<const std::string_view> swarmflow::Migrations() {
  static constexpr std::string_view kAll[] = {@literals@};
  return kAll;
}
]])
swarmflow_library(migrations SOURCES ${CMAKE_CURRENT_BINARY_DIR}/migrations.cc)
