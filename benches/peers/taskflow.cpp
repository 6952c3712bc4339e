// Taskflow on 2 workers, by whichever of its two interfaces with dependencies is faster.

#include <algorithm>
#include <taskflow/taskflow.hpp>
#include <vector>

#include "graph.hpp"

static tf::Executor executor(2);

static void run_dependent_async(Shape shape, auto task) {
    const auto add = [&](auto &...parents) { return executor.silent_dependent_async(task, parents...); };
    std::vector<tf::AsyncTask> row;
    auto last = add();
    if (shape.kind == Shape::chain) {
        for (std::size_t i = 1; i < shape.size; ++i) last = add(last);
    } else if (shape.kind == Shape::fan) {
        row.reserve(shape.size);
        for (std::size_t i = 0; i < shape.size; ++i) row.push_back(add(last));
        executor.silent_dependent_async(task, row.begin(), row.end());
    } else {
        row.push_back(last);
        for (std::size_t x = 1; x < shape.size; ++x) row.push_back(add(row[x - 1]));
        for (std::size_t y = 1; y < shape.size; ++y) {
            row[0] = add(row[0]);
            for (std::size_t x = 1; x < shape.size; ++x) row[x] = add(row[x], row[x - 1]);
        }
    }
    executor.wait_for_all();
}

static void run_static(Shape shape, auto task) {
    tf::Taskflow flow;
    const auto add = [&](auto... parents) { return flow.emplace(task).succeed(parents...); };
    auto last = add();
    if (shape.kind == Shape::chain) {
        for (std::size_t i = 1; i < shape.size; ++i) last = add(last);
    } else if (shape.kind == Shape::fan) {
        auto sink = add();
        for (std::size_t i = 0; i < shape.size; ++i) add(last).precede(sink);
    } else {
        std::vector<tf::Task> row{last};
        for (std::size_t x = 1; x < shape.size; ++x) row.push_back(add(row[x - 1]));
        for (std::size_t y = 1; y < shape.size; ++y) {
            row[0] = add(row[0]);
            for (std::size_t x = 1; x < shape.size; ++x) row[x] = add(row[x], row[x - 1]);
        }
    }
    executor.run(flow).wait();
}

int main(int argc, char **argv) {
    const Arguments arguments(argc, argv);
    const auto dynamic = time_graphs(arguments, [](Shape shape, auto task) { run_dependent_async(shape, task); });
    const auto fixed = time_graphs(arguments, [](Shape shape, auto task) { run_static(shape, task); });
    std::cout << std::min(dynamic, fixed) << '\n';
}
