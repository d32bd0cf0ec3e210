#pragma once

#include "runtime/http/server.hpp"
#include "runtime/metrics/node_metrics.hpp"

namespace floret {

/// Serves /metrics and /health until it is destroyed. `read` is called on the server's thread.
std::unique_ptr<http::Server> serve_metrics(const Address& listen, const NodeMetrics& metrics,
                                            std::function<NodeReadings()> read);

}  // namespace floret
