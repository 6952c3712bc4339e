// Two threads pass a turn back and forth through std::counting_semaphore.
// Usage: ping_pong ROUNDS. Prints the nanoseconds taken.

#include <chrono>
#include <iostream>
#include <semaphore>
#include <string>
#include <thread>

// Apart, as in the Rust workloads, so that the two do not share a cache line.
alignas(128) static std::counting_semaphore<> ping{0};
alignas(128) static std::counting_semaphore<> pong{0};

// Untimed round trips, during which a new thread starts and settles on a core.
constexpr auto warm_up = 200ull;

static void round_trip() {
    ping.release();
    pong.acquire();
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    const auto rounds = std::stoull(argv[1]);

    std::thread partner([rounds] {
        for (auto round = 0ull; round < warm_up + rounds; ++round) {
            ping.acquire();
            pong.release();
        }
    });
    for (auto round = 0ull; round < warm_up; ++round) round_trip();
    const auto started = std::chrono::steady_clock::now();
    for (auto round = 0ull; round < rounds; ++round) round_trip();
    const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - started;
    partner.join();

    if (ping.try_acquire() || pong.try_acquire()) return 1;
    std::cout << took.count() << '\n';
}
