#pragma once

// The C++ client. docs/library.md lists the names that stay in later releases; the paths below,
// and whatever else they declare, may change.

// IWYU pragma: begin_exports
#include "client/benchmark.hpp"
#include "client/draft_model.hpp"
#include "client/generation.hpp"
#include "client/swarm_objective.hpp"
#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/remote/expert_calls.hpp"
#include "runtime/remote/remote_blocks.hpp"
#include "runtime/remote/remote_expert.hpp"
#include "runtime/tokenizer/text_stream.hpp"
// IWYU pragma: end_exports
