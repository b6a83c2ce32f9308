//! Usage errors and help text.

use passerby_tests::Sandbox;

#[test]
fn usage_errors_exit_with_status_two() {
    let sandbox = Sandbox::new();
    sandbox.run_command("train data").assert_failure(2, "--output");
    sandbox.run_command("train data -o m --stranger-rate 100").assert_failure(2, "below 100");
    sandbox.run_command("gallery list").assert_failure(2, "--state DIR");
    sandbox.run_command("run").assert_failure(2, "--source");
}

/// The executable under test is named `passerby-under-test`.
#[test]
fn usage_text_is_independent_of_the_executable_name() {
    let sandbox = Sandbox::new();
    sandbox.run_command("train").assert_failure(2, "Usage: passerby train ");
    sandbox.run_command("run").assert_failure(2, "Usage: passerby [OPTIONS]");
}
