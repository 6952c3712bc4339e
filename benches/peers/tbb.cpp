// oneTBB's flow graph on 2 threads, with whichever of its two node policies is faster.

#include <algorithm>
#include <deque>
#include <sys/resource.h>
#include <tbb/flow_graph.h>
#include <tbb/global_control.h>

#include "graph.hpp"

namespace flow = tbb::flow;

template <typename... Policy>
static void run(Shape shape, auto task) {
    using Node = flow::continue_node<flow::continue_msg, Policy...>;
    flow::graph graph;
    std::deque<Node> nodes;
    const auto add = [&](auto &...parents) {
        auto &node = nodes.emplace_back(graph, [task](const flow::continue_msg &) noexcept { task(); });
        (flow::make_edge(parents, node), ...);
    };
    add();
    if (shape.kind == Shape::chain) {
        for (std::size_t i = 1; i < shape.size; ++i) add(nodes.back());
    } else if (shape.kind == Shape::fan) {
        add();
        for (std::size_t i = 0; i < shape.size; ++i) {
            add(nodes[0]);
            flow::make_edge(nodes.back(), nodes[1]);
        }
    } else {
        for (std::size_t x = 1; x < shape.size; ++x) add(nodes.back());
        for (std::size_t y = 1; y < shape.size; ++y) {
            add(nodes[nodes.size() - shape.size]);
            for (std::size_t x = 1; x < shape.size; ++x) add(nodes[nodes.size() - shape.size], nodes.back());
        }
    }
    nodes[0].try_put({});
    graph.wait_for_all();
}

int main(int argc, char **argv) {
    const Arguments arguments(argc, argv);
    const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 2);
    // A lightweight node calls its successors, so a chain of them needs a deep stack.
    constexpr rlim_t stack = 120 << 20;
    const tbb::global_control stacks(tbb::global_control::thread_stack_size, stack);
    const rlimit limit{stack, stack};
    if (setrlimit(RLIMIT_STACK, &limit) != 0) return 1;

    const auto spawning = time_graphs(arguments, [](Shape shape, auto task) { run<>(shape, task); });
    const auto light = time_graphs(arguments, [](Shape shape, auto task) { run<flow::lightweight>(shape, task); });
    std::cout << std::min(spawning, light) << '\n';
}
