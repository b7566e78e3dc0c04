#pragma once

// PostgreSQL refuses to run as root. When we are root, it runs as the user "nobody" instead.

#include <sys/types.h>

#include <functional>

#include "common/files.h"

namespace swarmflow::server {

// Gives a folder, and all in it, to the user that PostgreSQL runs as.
void HandToDatabaseUser(const fs::path& folder);

// A ProcessOptions::prepare that becomes that user. The process keeps one of root's powers, to read
// and pass through any folder, because its program and its data may both lie in root's home.
std::function<void()> BecomeDatabaseUser();

}  // namespace swarmflow::server
