#pragma once

#include "apps/api/answer.hpp"

namespace floret::api {

/// Makes all of a request's choices at once, and hands them to `answer`. The first failure ends the
/// others, and is thrown; so does a client that goes away.
Usage complete(const CompletionRequest& request, const std::string& cache_scope,
               const std::stop_token& client_gone, Answer& answer);

}  // namespace floret::api
