// The usual pool of slots: a semaphore counts the free ones, and a scan under a mutex finds one.
// Usage: scan_pool THREADS SLOTS BYTES OPERATIONS. Prints the nanoseconds taken.

#include <semaphore.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

class Pool {
  public:
    explicit Pool(unsigned count) : slots(count) { sem_init(&free_slots, 0, count); }

    ~Pool() {
        for (auto &slot : slots) std::free(slot.memory);
        sem_destroy(&free_slots);
    }

    void *take(std::size_t bytes) {
        while (sem_wait(&free_slots) != 0) {}
        Slot *slot;
        {
            std::lock_guard lock(scanning);
            slot = &*std::ranges::find(slots, false, &Slot::taken);
            slot->taken = true;
        }
        std::lock_guard lock(sizing);
        if (slot->size < bytes) {
            std::lock_guard readers(scanning);
            slot->memory = std::realloc(slot->memory, bytes);
            slot->size = bytes;
        }
        return slot->memory;
    }

    void give_back(void *memory) {
        {
            std::lock_guard lock(scanning);
            std::ranges::find(slots, memory, &Slot::memory)->taken = false;
        }
        sem_post(&free_slots);
    }

    bool is_idle() const { return std::ranges::none_of(slots, &Slot::taken); }

  private:
    struct Slot {
        void *memory = nullptr;
        std::size_t size = 0;
        bool taken = false;
    };

    std::vector<Slot> slots;
    sem_t free_slots;
    std::mutex scanning, sizing;
};

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    const auto threads = std::stoul(argv[1]), bytes = std::stoul(argv[3]);
    const auto each = (std::stoul(argv[4]) + threads - 1) / threads;
    Pool pool(std::stoul(argv[2]));

    using Clock = std::chrono::steady_clock;
    std::vector<Clock::time_point> starts(threads), ends(threads);
    std::barrier start(threads);
    {
        std::vector<std::jthread> workers;
        for (auto thread = 0ul; thread < threads; ++thread) {
            workers.emplace_back([&, thread] {
                start.arrive_and_wait();
                starts[thread] = Clock::now();
                for (auto done = 0ul; done < each; ++done) pool.give_back(pool.take(bytes));
                ends[thread] = Clock::now();
            });
        }
    }

    if (!pool.is_idle()) return 1;
    const std::chrono::nanoseconds took = std::ranges::max(ends) - std::ranges::min(starts);
    std::cout << took.count() << '\n';
}
