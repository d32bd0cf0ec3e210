#include "apps/api/completion.hpp"

#include <future>

namespace floret::api {
namespace {

constexpr Duration keep_alive_period = std::chrono::seconds(5);

class Choices {
public:
  Choices(const CompletionRequest& request, std::string cache_scope, Answer& answer)
      : request_(request), cache_scope_(std::move(cache_scope)), answer_(answer) {}
  Choices(const Choices&) = delete;
  Choices& operator=(const Choices&) = delete;
  ~Choices() { stop(); }

  void stop() { stopping_.request_stop(); }

  Usage run() {
    start(0);
    // By then the nodes have cached its prompt for the others.
    await(first_is_under_way_.get_future());
    for (int index = 1; index < request_.choices(); ++index) start(index);
    for (const auto& choice : choices_) await(choice);
    if (failure_) std::rethrow_exception(failure_);

    Usage total;
    for (int index = 0; index < request_.choices(); ++index) {
      const Usage usage = choices_[index].get();
      total.completion_tokens += usage.completion_tokens;
      if (index % request_.choices_per_prompt != 0) continue;
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
    }
    return total;
  }

private:
  template <class Future>
  void await(const Future& future) {
    while (future.wait_for(keep_alive_period) != std::future_status::ready) answer_.keep_alive();
  }

  void start(int index) {
    choices_.push_back(std::async(std::launch::async, &Choices::make_choice, this, index));
  }

  Usage make_choice(int index) try {
    if (stopping_.stop_requested()) fail(Fault::gone, "the request was cancelled");
    return run_choice(request_, index, {.scope = cache_scope_, .stop = stopping_.get_token()},
                      {.on_open = [&] { answer_.begin(); },
                       .on_piece =
                           [&](Piece piece) {
                             answer_.add(index, std::move(piece));
                             let_others_start();
                           }});
  } catch (...) {
    std::call_once(failed_, [&] { failure_ = std::current_exception(); });
    stop();
    let_others_start();
    return {};
  }

  void let_others_start() {
    std::call_once(under_way_, [&] { first_is_under_way_.set_value(); });
  }

  const CompletionRequest& request_;
  std::string cache_scope_;
  Answer& answer_;
  std::stop_source stopping_;
  std::once_flag under_way_;
  std::promise<void> first_is_under_way_;
  std::once_flag failed_;
  std::exception_ptr failure_;
  std::vector<std::future<Usage>> choices_;  // Last, since their threads use all of the above.
};

}  // namespace

Usage complete(const CompletionRequest& request, const std::string& cache_scope,
               const std::stop_token& client_gone, Answer& answer) {
  Choices choices(request, cache_scope, answer);
  const std::stop_callback cancel(client_gone, [&] { choices.stop(); });
  return choices.run();
}

}  // namespace floret::api
