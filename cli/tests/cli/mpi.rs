//! `xpuhal stats --mpi`, under the `mpirun` that XPUHAL_TEST_MPIRUN names.

use std::process::Command;

use crate::support::{run, xpuhal};

#[test]
fn three_ranks_print_the_single_process_result_once() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../samples");
    let arguments = ["stats", "--json", "--device", "cpu", samples];
    let alone = run(xpuhal().args(arguments));
    let status = alone.status.unwrap();

    let mut mpirun = Command::new(std::env::var("XPUHAL_TEST_MPIRUN").unwrap_or("mpirun".into()));
    mpirun.args(["-n", "3"]).arg(xpuhal().get_program()).args(arguments).arg("--mpi").envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("MPIEXEC_TIMEOUT", "200"),
    ]);
    // A second report would not parse.
    let (alone, together) = (alone.json(status), run(&mut mpirun).json(status));
    assert_eq!(together["ranks"].as_array().unwrap().len(), 3);
    for key in ["images", "pixels", "mean", "std", "histogram", "failed"] {
        assert_eq!(together[key], alone[key], "{key}");
    }
}
