//! With the `mpi` feature, compiles the little that needs MPI's C header.

fn main() {
    println!("cargo::rerun-if-changed=src/transport/mpi/shim.c");
    #[cfg(feature = "mpi")]
    {
        let mpi = build_probe_mpi::probe().expect("an MPI, with `mpicc` on the path or in MPICC");
        let mut build = cc::Build::new();
        if let Some(mpicc) = mpi.mpicc {
            build.compiler(mpicc);
        }
        build.includes(mpi.include_paths).file("src/transport/mpi/shim.c").compile("hal_rma");
    }
}
