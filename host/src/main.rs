//! The `passerby` command.

fn main() -> std::process::ExitCode {
    passerby::cli::main()
}
