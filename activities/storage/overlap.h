#pragma once

#include <deque>
#include <future>
#include <ranges>
#include <type_traits>

namespace swarmflow::training {

// Calls `request` for each item, on up to `at_once` threads, and `take` with each item and its result, in
// order and on the caller's thread. A far store answers slowly, but it answers many requests at once. The
// first error is thrown when the requests that had begun have ended.
template <std::ranges::forward_range Items, class Request, class Take>
void Overlap(const Items& items, std::size_t at_once, const Request& request, const Take& take) {
  using Item = std::ranges::range_value_t<Items>;
  std::deque<std::future<std::invoke_result_t<Request, const Item&>>> begun;
  auto next = std::ranges::begin(items);
  for (const auto& item : items) {
    for (; begun.size() < at_once && next != std::ranges::end(items); ++next)
      begun.push_back(std::async(std::launch::async, std::cref(request), Item(*next)));
    take(item, begun.front().get());
    begun.pop_front();
  }
}

// The same, for requests that have no result.
template <std::ranges::forward_range Items, class Request>
void Overlap(const Items& items, std::size_t at_once, const Request& request) {
  Overlap(
      items, at_once, [&](const auto& item) { return (request(item), true); },
      [](const auto& /*item*/, bool /*done*/) {});
}

// How many requests that carry little data are sent at once.
inline constexpr std::size_t kSmallRequestsAtOnce = 16;
// This many transfers keep a link full while one of them waits for an answer.
inline constexpr std::size_t kTransfersAtOnce = 3;

}  // namespace swarmflow::training
