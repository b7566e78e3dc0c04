#pragma once

#include <thread>

#include "swarmflow/client.h"

namespace swarmflow::training {

// Keeps gauges of the open training runs of a task queue, until the thread is stopped. They come from the
// server, so a run that has no worker left shows too.
std::jthread ShowRunGauges(ClientOptions options, std::string task_queue);

}  // namespace swarmflow::training
