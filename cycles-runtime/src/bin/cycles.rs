//! The `cycles` command.

fn main() -> std::process::ExitCode {
    cycles_runtime::__private::cli()
}
