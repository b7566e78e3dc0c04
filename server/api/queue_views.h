#pragma once

// What callers are told of task queues, from what matching holds in memory and what the database holds.

#include "server/catalog.h"

namespace swarmflow::server {

// `live` has the `queues` and the `workers`. The result is in the order of the queues' names.
std::vector<pb::DescribeTaskQueueResponse> DescribeQueues(const pb::QueueStatus& live,
                                                          const StoredQueues& stored);

// `live` must be of all the namespace's queues, and have its `unserved` runs.
pb::UnservedRuns FindUnserved(const pb::QueueStatus& live, const StoredQueues& stored);

}  // namespace swarmflow::server
