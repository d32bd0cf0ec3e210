#pragma once

#include "runtime/serving/job.hpp"

namespace floret {

/// A request to an expert. It is checked in full before it meets other callers' rows in a pool.
class ExpertJob final : public Job {
public:
  ExpertJob(Host& host, const Caller& caller, const Message& request, Time now);

  Target target() const override { return Target::expert; }
  std::int64_t size() const override { return static_cast<std::int64_t>(working_bytes()); }
  bool resume(Outcome outcome, Time now) override;

private:
  void begin() override { submit(std::move(task_)); }

  Task task_;
};

}  // namespace floret
