//! The `passerby` command, built in this package so that Cargo gives the tests its path.

fn main() -> std::process::ExitCode {
    passerby::cli::main()
}
