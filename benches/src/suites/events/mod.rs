//! Suite `events`.

mod kernels;
mod shapes;

use std::time::Duration;

use hal_events::Graph;

use self::shapes::Shape;
use crate::{Case, Contest, NativePeer, Result, Workload, tools_folder};

pub(super) const CASES: &[Case] = &[
    Case { name: "chain", set_up: || beside_peers(Shape::Chain(100_000)) },
    Case { name: "fan", set_up: || beside_peers(Shape::Fan(100_000)) },
    Case { name: "wavefront", set_up: || beside_peers(Shape::Wavefront(256)) },
    Case { name: "chain-10x", set_up: || alone(Shape::Chain(1_000_000)) },
    Case { name: "fan-10x", set_up: || alone(Shape::Fan(1_000_000)) },
    Case { name: "wavefront-10x", set_up: || alone(Shape::Wavefront(810)) },
    Case { name: "opencl-chain-held", set_up: || kernels::chain(false) },
    Case { name: "opencl-chain-pipelined", set_up: || kernels::chain(true) },
];

fn alone(shape: Shape) -> Result<Contest> {
    let graph = Graph::builder().workers(2).build()?;
    shape.check(&graph)?;
    Ok(Contest::new(per_node(shape.nodes(), move |graphs| shape.time(&graph, graphs))))
}

fn beside_peers(shape: Shape) -> Result<Contest> {
    let headers = format!("-I{}", tools_folder().join("taskflow/include").display());
    let taskflow: &[&[&str]] = &[&[&headers], &[&headers, "-DTF_ENABLE_TASK_POOL"]];
    Ok(alone(shape)?
        .optional_peer("taskflow", peer(shape, "taskflow.cpp", taskflow))
        .optional_peer("tbb", peer(shape, "tbb.cpp", &[&["-ltbb"]])))
}

/// Takes the fastest of a peer's builds in each round.
fn peer(shape: Shape, file: &str, builds: &[&[&str]]) -> Result<Workload, String> {
    let common = ["-std=c++20", "-pthread", "-DNDEBUG"];
    let compile = |flags: &&[&str]| NativePeer::compile("c++", file, &[&common, *flags].concat());
    let builds = builds.iter().map(compile).collect::<Result<Vec<_>, _>>()?;
    let (name, size) = shape.describe();
    Ok(Box::new(per_node(shape.nodes(), move |graphs| {
        let arguments = [name.into(), size.to_string(), graphs.to_string()];
        builds.iter().try_fold(Duration::MAX, |best, build| Ok(best.min(build.time(&arguments)?)))
    })))
}

/// Makes a node the operation, for a workload that can only time whole graphs.
fn per_node(
    nodes: u64,
    mut time_graphs: impl FnMut(u64) -> Result<Duration>,
) -> impl FnMut(u64) -> Result<Duration> {
    move |wanted| {
        let graphs = wanted.div_ceil(nodes);
        Ok(time_graphs(graphs)?.mul_f64(wanted as f64 / (graphs * nodes) as f64))
    }
}
