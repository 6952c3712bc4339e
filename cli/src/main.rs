//! The `xpuhal` command.

fn main() -> std::process::ExitCode {
    xpuhal_cli::main()
}
