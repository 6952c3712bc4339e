// What the task graph peers share.
// Usage: PEER chain|fan|wavefront SIZE GRAPHS. Prints the nanoseconds taken.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>

struct Shape {
    enum { chain, fan, wavefront } kind;
    std::size_t size;

    std::size_t nodes() const {
        return kind == chain ? size : kind == fan ? size + 2 : size * size;
    }
};

struct Arguments {
    Shape shape;
    std::size_t graphs;

    Arguments(int argc, char **argv) {
        if (argc != 4) std::exit(2);
        const std::string name = argv[1];
        const auto kind = name == "chain" ? Shape::chain : name == "fan" ? Shape::fan : Shape::wavefront;
        shape = {kind, std::stoull(argv[2])};
        graphs = std::stoull(argv[3]);
    }
};

// `run(shape, task)` builds, runs and drops one graph. A first graph, which is not timed, warms up
// the threads and the allocator and checks that every task runs.
template <typename Run>
long long time_graphs(const Arguments &arguments, Run run) {
    static std::atomic<std::size_t> ran;
    ran = 0;
    run(arguments.shape, []() noexcept { ran.fetch_add(1, std::memory_order_relaxed); });
    if (ran != arguments.shape.nodes()) std::exit(1);

    const auto started = std::chrono::steady_clock::now();
    for (std::size_t graph = 0; graph < arguments.graphs; ++graph) run(arguments.shape, []() noexcept {});
    return std::chrono::nanoseconds(std::chrono::steady_clock::now() - started).count();
}
